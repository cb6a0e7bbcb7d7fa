package sqldb

import (
	"context"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// reactionFootprint is what each reaction counts towards MaxStorage.
const reactionFootprint = 192

// React implements store.Stories. It may be repeated, so it serves an import too.
func (db *DB) React(ctx context.Context, r store.Reaction) error {
	return db.refusable(ctx, func(l *ledger) (refusal, err error) {
		var live, replaces bool
		var count int64
		l.query(`SELECT 1 FROM stories WHERE id = $1 AND expires > $2`, found(&live), r.Story[:], l.now)
		l.query(`SELECT 1 FROM reactions WHERE story = $1 AND reactor = $2`, found(&replaces), r.Story[:], r.Reactor[:])
		l.query(`SELECT count(*) FROM reactions WHERE story = $1`, intInto(&count), r.Story[:])
		switch err := l.wait(); {
		case err != nil:
			return nil, err
		case !live:
			return store.ErrNotFound, nil
		case replaces:
		case count >= store.MaxReactions:
			return store.ErrTooManyReactions, nil
		case !l.hasSpareRoom(reactionFootprint):
			return store.ErrStorageFull, nil
		default:
			l.totals.used += reactionFootprint
		}
		l.exec(`INSERT INTO reactions VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (story, reactor) DO UPDATE SET id = $3, emoji = $4, created = $5 WHERE reactions.created <= $5`,
			r.Story[:], r.Reactor[:], r.ID[:], []byte(r.Emoji), r.Created)
		return nil, nil
	})
}

// Reactions implements store.Stories.
func (db *DB) Reactions(ctx context.Context, author proto.ID, story uuid.UUID) (reactions []store.Reaction, err error) {
	err = db.getOne(ctx, `SELECT r.id, r.reactor, r.emoji, r.created FROM stories s LEFT JOIN reactions r ON r.story = s.id
		WHERE s.id = $1 AND s.author = $2 AND s.expires > $3 ORDER BY r.created, r.id`, func(r row) {
		if id := r.bytes(0); len(id) > 0 {
			reactions = append(reactions, store.Reaction{
				ID: uuid.UUID(id), Story: story, Reactor: proto.ID(r.bytes(1)), Emoji: string(r.bytes(2)), Created: r.int(3),
			})
		}
	}, story[:], author[:], db.now())
	return reactions, err
}

func (l *ledger) deleteReactions(condition statement, args ...any) {
	l.query(`DELETE FROM reactions WHERE `+condition+` RETURNING 1`, func(row) error {
		l.totals.used -= reactionFootprint
		return nil
	}, args...)
}
