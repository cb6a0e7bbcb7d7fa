package sqldb

import (
	"bytes"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Damage makes a letter unreadable, and with it the rest of its parcel. Readers pass over those
// bytes. The first removal or expiry that meets them sets them aside, in a parcel without label or
// weight, until they have surely expired. Whose they were is lost, so they stay in the accounts.

// eachLetter parses encoded letters, and returns what it cannot read. It reuses one Letter, whose
// slices point into letters.
func (db *DB) eachLetter(recipient proto.ID, letters []byte, each func(*store.Letter)) (unreadable []byte) {
	letter := store.Letter{Recipient: recipient}
	for len(letters) > 0 {
		rest, err := store.ParseLetter(letters, &letter)
		if err != nil {
			db.failures.Add(1)
			if db.damageAlarm.Due(db.opts.Clock.Now()) {
				db.opts.Log.Error("stored mail is damaged and cannot be delivered: check the database's disk", "bytes", len(letters))
			}
			return letters
		}
		each(&letter)
		letters = rest
	}
	return nil
}

// lettersInto collects the letters of a query's parcels.
func (db *DB) lettersInto(recipient proto.ID, letters *[]store.Letter) func(row) error {
	*letters = nil
	return func(r row) error {
		db.eachLetter(recipient, bytes.Clone(r.bytes(0)), func(letter *store.Letter) { *letters = append(*letters, *letter) })
		return nil
	}
}

// setAside moves the unreadable end of a parcel into one of its own. A parcel's expiry is that of
// its first letter to go, which says nothing of the others unless there are none.
func (l *ledger) setAside(parcel int64, unreadable []byte) {
	l.totals.lastParcel++
	l.exec(`INSERT INTO parcels (id, queue, first_seq, kind, weight, expires, recipient, letters)
		SELECT $2, queue, 0, 0, 0, CASE WHEN kind > 0 THEN expires ELSE $3 END, recipient, $4 FROM parcels WHERE id = $1`,
		parcel, l.totals.lastParcel, l.now+int64(proto.PlusHold/time.Second), unreadable)
}
