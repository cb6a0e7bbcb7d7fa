package importer

import (
	"context"
	"errors"
	"strconv"

	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

func (r *run) copyStories(ctx context.Context) error {
	t := r.report.tally("stories")
	columns := []string{"id", "sender_id", "story_type", "media_meta", "created_at", "expires_at", "bytes_used"}
	return r.eachRow(ctx, t, selection{"stories", append(columns, ifSmall("ciphertext_b64")...), "ORDER BY created_at, ctid"}, func(row *row) error {
		s := &store.Story{
			ID: row.uuid(), Author: row.id(), Type: row.spelled(), Meta: row.spelled(),
			Created: row.unix(), Expires: row.unix(), BytesUsed: row.number(),
		}
		if row.err != nil {
			return row.err
		}
		a := sqldb.Arrival{
			Origin: origin(t.kind, s.ID.String()), Expires: s.Expires,
			Record: func(ctx context.Context, db *sqldb.DB) error { return db.ImportStory(ctx, s) },
		}
		if isLarge := row.text() == "false"; !isLarge {
			s.Text = row.spelled()
			r.bytes += len(s.Text)
			return r.add(ctx, t, a)
		}
		return r.withOwnFile(ctx, t, &a, s.Author, r.postgres.pieces("stories", "ciphertext_b64", s.ID.String()), func(f *file) error {
			s.Body, s.Size, s.TextLength = f.id, f.size, f.spelled
			return r.add(ctx, t, a)
		})
	})
}

func (r *run) copyReactions(ctx context.Context) error {
	t, stories := r.report.tally("reactions"), r.postgres.tables["stories"]
	if stories == "" {
		return nil
	}
	expiry := "coalesce((SELECT s.expires_at::text FROM " + stories + " s WHERE s.id = story_id), '0')"
	columns := []string{"id", "story_id", "reactor_id", "emoji", "created_at", expiry}
	return r.eachRow(ctx, t, selection{table: "story_reactions", columns: columns}, func(row *row) error {
		reaction := store.Reaction{ID: row.uuid(), Story: row.uuid(), Reactor: row.id(), Emoji: row.text(), Created: row.unix()}
		a := sqldb.Arrival{Origin: origin(t.kind, reaction.ID.String(), reaction.Emoji), Expires: row.unix()}
		if row.err != nil {
			return row.err
		}
		a.Record = func(ctx context.Context, db *sqldb.DB) error {
			err := db.React(ctx, reaction)
			if errors.Is(err, store.ErrTooManyReactions) {
				return store.ErrNotFound
			}
			return err
		}
		return r.add(ctx, t, a)
	})
}

func (r *run) copyBudgets(ctx context.Context) error {
	t := r.report.tally("story budgets")
	columns := []string{"user_id", "bytes_used", "week_start"}
	return r.eachRow(ctx, t, selection{table: "social_budgets", columns: columns}, func(row *row) error {
		user, budget := row.id(), store.Budget{Used: row.number(), WeekStart: row.unix()}
		if row.err != nil {
			return row.err
		}
		return r.add(ctx, t, sqldb.Arrival{
			Origin: origin(t.kind, user.String(), strconv.FormatInt(budget.WeekStart, 10)), Expires: budget.WeekStart + store.BudgetWeek,
			Record: func(ctx context.Context, db *sqldb.DB) error { return db.ImportBudget(ctx, user, budget) },
		})
	})
}
