package sqldb

import (
	"context"
	"time"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// inlinePause follows every second attempt to deliver an Inline letter.
const inlinePause = int64(time.Hour / time.Second)

// singles selects the unexpired nukes and claims of a recipient, given $1 to $3 from whose.
// SQLite only uses a partial index whose condition is spelled out.
const singles = `FROM parcels WHERE queue = $1 AND recipient = $2 AND expires > $3 AND kind > 0 `

func (db *DB) whose(recipient proto.ID, now int64, more ...any) []any {
	return append([]any{db.queueOf(recipient), recipient[:], now}, more...)
}

// Claim implements store.Claims.
func (db *DB) Claim(ctx context.Context, recipient proto.ID, messageID uuid.UUID) (store.Letter, error) {
	var letters []store.Letter
	err := db.read(ctx, func(t tx) error {
		t.query(`SELECT letters `+singles+`AND tag = $4`, db.lettersInto(recipient, &letters), db.whose(recipient, db.now(), messageID[:])...)
		return nil
	})
	return claimOrNotFound(letters, err)
}

// NextInline implements store.Claims.
func (db *DB) NextInline(ctx context.Context, recipient proto.ID) (letter store.Letter, retryAt int64, err error) {
	var letters []store.Letter
	var due bool
	err = db.write(ctx, func(t tx) error {
		due = false
		collect := db.lettersInto(recipient, &letters)
		now := db.now()
		t.query(`SELECT min(due) `+singles+`AND kind = $4 AND due > $3 AND due < expires`,
			intInto(&retryAt), db.whose(recipient, now, int64(store.Inline))...)
		t.query(`UPDATE parcels SET attempts = attempts + 1, due = attempts % 2 * $5
			WHERE id = (SELECT id `+singles+`AND kind = $4 AND due <= $3 ORDER BY first_seq LIMIT 1)
			RETURNING letters`, func(r row) error {
			due = true
			return collect(r)
		}, db.whose(recipient, now, int64(store.Inline), now+inlinePause)...)
		return nil
	})
	switch {
	case err == nil && due && len(letters) == 0: // It is damaged, and pauses after a second attempt.
		return db.NextInline(ctx, recipient)
	case err != nil || due:
		retryAt = 0
	}
	letter, err = claimOrNotFound(letters, err)
	return letter, retryAt, err
}

func claimOrNotFound(letters []store.Letter, err error) (store.Letter, error) {
	switch {
	case err != nil:
		return store.Letter{}, err
	case len(letters) == 0 || !isClaim(letters[0].Kind):
		return store.Letter{}, store.ErrNotFound
	}
	return letters[0], nil
}
