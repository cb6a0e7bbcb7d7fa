package sqldb

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// storyRecord is what a story's other fields and index entries count towards MaxStorage.
const storyRecord = 256

// PostStory implements store.Stories. Posting a story again changes nothing.
func (db *DB) PostStory(ctx context.Context, s *store.Story, maxBytes int64) (budget store.Budget, err error) {
	err = db.refusable(ctx, func(l *ledger) (refusal, err error) {
		var live int64
		readBudget(l, s.Author, l.now, &budget)
		l.query(`SELECT count(*) FROM stories WHERE author = $1 AND expires > $2`, intInto(&live), s.Author[:], l.now)
		switch known, err := l.loadStory(s); {
		case err != nil, known:
			return nil, err
		case budget.Used+s.BytesUsed > maxBytes:
			return store.ErrOverBudget, nil
		case live >= store.MaxStories:
			return store.ErrTooManyStories, nil
		case !l.hasSpareRoom(storyFootprint(s)):
			return store.ErrStorageFull, nil
		}
		if refusal = l.insertStory(s); refusal == nil {
			budget.Used += s.BytesUsed
			l.exec(`INSERT INTO budgets VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET used = $2, expires = $3`,
				s.Author[:], budget.Used, budget.WeekStart+store.BudgetWeek)
		}
		return refusal, nil
	})
	return budget, err
}

// ImportStory stores a story whatever the limits, and charges no budget. If its id is known it
// changes nothing. It fails with store.ErrNotFound if the story's Body is not reserved.
func (db *DB) ImportStory(ctx context.Context, s *store.Story) error {
	return db.refusable(ctx, func(l *ledger) (refusal, err error) {
		if known, err := l.loadStory(s); err != nil || known {
			return nil, err
		}
		return l.insertStory(s), nil
	})
}

// loadStory reads what insertStory needs, and tells whether the story is stored already.
func (l *ledger) loadStory(s *store.Story) (known bool, err error) {
	if s.Body != uuid.Nil {
		l.body(s.Body)
	}
	l.query(`SELECT 1 FROM stories WHERE id = $1`, found(&known), s.ID[:])
	err = l.load()
	return known, err
}

func storyFootprint(s *store.Story) int64 {
	return storyRecord + int64(len(s.Type)+len(s.Meta)+len(s.Text))
}

func (l *ledger) insertStory(s *store.Story) (refusal error) {
	var bodyID []byte
	textLength := int64(len(s.Text))
	if s.Body != uuid.Nil {
		b := l.body(s.Body)
		if !b.claimable(l.now) {
			return store.ErrNotFound
		}
		b.newClaims++
		bodyID, textLength = s.Body[:], s.TextLength
	}
	l.totals.used += storyFootprint(s)
	l.exec(`INSERT INTO stories VALUES ((SELECT coalesce(max(place), 0) + 1 FROM stories), $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`,
		s.ID[:], s.Author[:], s.Created, s.Expires, s.BytesUsed, int64(len(s.Type)+len(s.Meta))+textLength, storyFootprint(s),
		s.Size, bodyID, notNull(s.Type), notNull(s.Meta), notNull(s.Text))
	return nil
}

func readBudget(t tx, user proto.ID, now int64, into *store.Budget) {
	*into = store.Budget{WeekStart: now}
	t.query(`SELECT used, expires FROM budgets WHERE id = $1 AND expires > $2`, func(r row) error {
		*into = store.Budget{Used: r.int(0), WeekStart: r.int(1) - store.BudgetWeek}
		return nil
	}, user[:], now)
}

// Budget implements store.Stories.
func (db *DB) Budget(ctx context.Context, user proto.ID) (budget store.Budget, err error) {
	err = db.read(ctx, func(t tx) error {
		readBudget(t, user, db.now(), &budget)
		return nil
	})
	return budget, err
}

// ImportBudget stores a budget, unless the user has one.
func (db *DB) ImportBudget(ctx context.Context, user proto.ID, b store.Budget) error {
	return db.withLedger(ctx, func(l *ledger) error {
		l.exec(`INSERT INTO budgets VALUES ($1, $2, $3) ON CONFLICT (id) DO NOTHING`, user[:], b.Used, b.WeekStart+store.BudgetWeek)
		return nil
	})
}

// NewestStories implements store.Stories. It asks for some authors at a time, and only for stories
// that may displace one that it has.
func (db *DB) NewestStories(ctx context.Context, authors []proto.ID, limit int) ([]store.StoryLabel, error) {
	const authorsPerRound = 32
	type ranked struct {
		store.StoryLabel
		created, place int64
	}
	var newest []ranked
	err := db.read(ctx, func(t tx) error {
		newest = nil
		now, since := db.now(), int64(0)
		for round := range slices.Chunk(authors, authorsPerRound) {
			for i := range round {
				t.query(`SELECT id, bytes_used, spelled, created, place FROM stories WHERE author = $1 AND created >= $2 AND expires > $3
					ORDER BY created DESC, place DESC LIMIT $4`, func(r row) error {
					label := store.StoryLabel{ID: uuid.UUID(r.bytes(0)), BytesUsed: r.int(1), Length: r.int(2)}
					newest = append(newest, ranked{label, r.int(3), r.int(4)})
					return nil
				}, round[i][:], since, now, int64(limit))
			}
			if err := t.wait(); err != nil {
				return err
			}
			slices.SortFunc(newest, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.created, a.created), cmp.Compare(b.place, a.place)) })
			if len(newest) > limit {
				newest, since = newest[:limit], newest[limit].created
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	labels := make([]store.StoryLabel, len(newest))
	for i := range newest {
		labels[i] = newest[i].StoryLabel
	}
	return labels, nil
}

// ReadStories implements store.Stories.
func (db *DB) ReadStories(ctx context.Context, ids []uuid.UUID) (stories []store.Story, err error) {
	err = db.read(ctx, func(t tx) error {
		stories = make([]store.Story, 0, len(ids))
		now := db.now()
		for i := range ids {
			t.query(`SELECT author, created, expires, bytes_used, spelled, size, body, story_type, media_meta, ciphertext
				FROM stories WHERE id = $1 AND expires > $2`, func(r row) error {
				s := store.Story{ID: ids[i], Author: proto.ID(r.bytes(0)), Created: r.int(1), Expires: r.int(2), BytesUsed: r.int(3), Size: r.int(5)}
				copy(s.Body[:], r.bytes(6))
				s.Type, s.Meta, s.Text = bytes.Clone(r.bytes(7)), bytes.Clone(r.bytes(8)), bytes.Clone(r.bytes(9))
				s.TextLength = r.int(4) - int64(len(s.Type)+len(s.Meta))
				stories = append(stories, s)
				return nil
			}, ids[i][:], now)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return stories, nil
}

// DeleteStory implements store.Stories.
func (db *DB) DeleteStory(ctx context.Context, author proto.ID, id uuid.UUID) error {
	return db.withLedger(ctx, func(l *ledger) error {
		_, err := l.deleteStories(`id = $1 AND author = $2`, id[:], author[:])
		return err
	})
}

// WipeSocial implements store.Stories.
func (db *DB) WipeSocial(ctx context.Context, user proto.ID) error {
	return db.withLedger(ctx, func(l *ledger) error { return l.wipeSocial(user) })
}

func (l *ledger) wipeSocial(user proto.ID) error {
	l.exec(`DELETE FROM budgets WHERE id = $1`, user[:])
	l.deleteReactions(`reactor = $1`, user[:])
	_, err := l.deleteStories(`author = $1`, user[:])
	return err
}

// deleteStories deletes the stories that meet a condition, their reactions, and their claims on bodies.
func (l *ledger) deleteStories(condition statement, args ...any) (deleted bool, err error) {
	var ids []uuid.UUID
	l.query(`DELETE FROM stories WHERE `+condition+` RETURNING id, footprint, body`, func(r row) error {
		ids = append(ids, uuid.UUID(r.bytes(0)))
		l.totals.used -= r.int(1)
		if body := r.bytes(2); len(body) > 0 {
			l.body(store.BodyID(body)).newClaims--
		}
		return nil
	}, args...)
	err = l.wait()
	for i := range ids {
		l.deleteReactions(`story = $1`, ids[i][:])
	}
	return len(ids) > 0, err
}

// expireStories is a chore.
func expireStories(l *ledger) (more bool, err error) {
	const slice int64 = 32 // stories are far larger than most rows
	return l.deleteStories(`place IN (SELECT place FROM stories WHERE expires <= $1 LIMIT $2)`, l.now, slice)
}
