package sqldb

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// ErrImportedBefore tells that an arrival was passed over.
var ErrImportedBefore = errors.New("imported before")

// Origin names a piece of another relay's data, the same in every import.
type Origin [sha256.Size]byte

// Arrival is a piece of another relay's data: a Letter, or else a Record.
type Arrival struct {
	Origin Origin
	// Expires is when the source stops offering it.
	Expires int64
	// Letter gets the first free Seq from its own up.
	Letter *store.Letter
	Record Record
}

// Record stores data other than mail, through a DB whose calls are all part of the import's
// transaction. It may be called more than once.
type Record func(context.Context, *DB) error

func (s *salt) mark(origin *Origin) []byte {
	sum := sha256.Sum256(slices.Concat(s[:], origin[:]))
	return sum[:16]
}

// markExpiry tells no time of day, and outlasts a mistake in the source's time zone.
func markExpiry(expires int64) int64 {
	const day = 24 * 60 * 60
	return (expires/day + 3) * day
}

// Import stores the arrivals that no import has stored before, whatever the quotas. They and their
// marks are one transaction. outcomes[i] is nil, ErrImportedBefore, or the store.ErrNotFound with
// which a Record declined.
func (db *DB) Import(ctx context.Context, arrivals []Arrival) (outcomes []error, err error) {
	outcomes = make([]error, len(arrivals))
	err = db.write(ctx, func(t tx) error {
		t.query(`SELECT 1 FROM totals FOR UPDATE`, found(new(bool))) // before any other lock, as ledgers do
		isNew := make([]bool, len(arrivals))
		for i := range arrivals {
			t.query(`INSERT INTO import_marks VALUES ($1, $2) ON CONFLICT (id) DO NOTHING RETURNING 1`,
				found(&isNew[i]), db.salt.Load().mark(&arrivals[i].Origin), markExpiry(arrivals[i].Expires))
		}
		if err := t.wait(); err != nil {
			return err
		}
		within := &DB{opts: db.opts, engine: nested{db.engine, t}, usageLog: db.usageLog, held: db.held}
		within.salt.Store(db.salt.Load())
		var letters []store.Letter
		for i, a := range arrivals {
			switch outcomes[i] = nil; {
			case !isNew[i]:
				outcomes[i] = ErrImportedBefore
			case a.Letter != nil:
				letters = append(letters, *a.Letter)
				letters[len(letters)-1].Forced = true
			default:
				if outcomes[i] = a.Record(ctx, within); outcomes[i] != nil && !errors.Is(outcomes[i], store.ErrNotFound) {
					return outcomes[i]
				}
			}
		}
		err := within.withLedger(ctx, func(l *ledger) error { return l.importLetters(letters) })
		onCommit(t, func() { db.used.Store(within.Used()) })
		return err
	})
	return outcomes, err
}

// nested is an engine whose work is all part of one transaction.
type nested struct {
	engine
	t tx
}

func (n nested) read(ctx context.Context, work func(tx) error) error { return n.write(ctx, work) }

func (n nested) write(_ context.Context, work func(tx) error) error {
	if err := work(n.t); err != nil {
		return err
	}
	return n.t.wait()
}

func (l *ledger) importLetters(letters []store.Letter) error {
	if err := l.spread(letters); err != nil {
		return err
	}
	refusals := make([]error, len(letters))
	replaced, err := l.accept(letters, refusals)
	if err = errors.Join(err, errors.Join(refusals...)); err != nil {
		return err
	}
	return l.remove(replaced)
}

// spread raises each Seq until it is free, since accept takes a letter whose Seq is taken for a repeat.
func (l *ledger) spread(letters []store.Letter) error {
	type place struct {
		recipient proto.ID
		seq       store.Seq
	}
	taken := make(map[place]bool, len(letters))
	unplaced := make([]*store.Letter, len(letters))
	for i := range letters {
		unplaced[i] = &letters[i]
	}
	for len(unplaced) > 0 {
		byRecipient := map[proto.ID]*intake{}
		var intakes []*intake
		for _, letter := range unplaced {
			for taken[place{letter.Recipient, letter.Seq}] {
				letter.Seq++
			}
			taken[place{letter.Recipient, letter.Seq}] = true
			in := byRecipient[letter.Recipient]
			if in == nil {
				in = &intake{recipient: &letter.Recipient, biller: l.biller(&letter.Recipient)}
				byRecipient[letter.Recipient], intakes = in, append(intakes, in)
			}
			in.seqs = append(in.seqs, letter.Seq)
		}
		if err := l.load(); err != nil {
			return err
		}
		if err := l.findPresent(intakes); err != nil {
			return err
		}
		unplaced = slices.DeleteFunc(unplaced, func(letter *store.Letter) bool { return !byRecipient[letter.Recipient].present[letter.Seq] })
	}
	return nil
}

// WasImported tells whether Import would pass over an arrival.
func (db *DB) WasImported(ctx context.Context, origin Origin) (was bool, err error) {
	err = db.read(ctx, func(t tx) error {
		t.query(`SELECT 1 FROM import_marks WHERE id = $1`, found(&was), db.salt.Load().mark(&origin))
		return nil
	})
	return was, err
}

// ImportDevice stores an identity's tokens, unless it has later ones. A current token that d does
// not know of stays, as the previous one.
func (db *DB) ImportDevice(ctx context.Context, id proto.ID, d store.Device) error {
	const stays = `devices.current_hash NOT IN ($2, $4) AND devices.current_expires > $5`
	return db.exec(ctx, `INSERT INTO devices VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET current_hash = $2, current_expires = $3,
		previous_hash = CASE WHEN `+stays+` THEN devices.current_hash ELSE $4 END,
		previous_expires = CASE WHEN `+stays+` THEN devices.current_expires ELSE $5 END
		WHERE devices.current_expires < $3`, id[:], d.Current.Hash[:], d.Current.Expires, d.Previous.Hash[:], d.Previous.Expires)
}

// RevokeTokens ends those of an identity's tokens that are in d.
func (db *DB) RevokeTokens(ctx context.Context, id proto.ID, d store.Device) error {
	return db.exec(ctx, `UPDATE devices SET current_expires = CASE WHEN current_hash IN ($2, $3) THEN 0 ELSE current_expires END,
		previous_expires = CASE WHEN previous_hash IN ($2, $3) THEN 0 ELSE previous_expires END WHERE id = $1`,
		id[:], d.Current.Hash[:], d.Previous.Hash[:])
}

const (
	originalReceipt = "original"
	addReceipt      = `INSERT INTO import_receipts VALUES ($1) ON CONFLICT (source) DO NOTHING`
	findReceipt     = `SELECT 1 FROM import_receipts WHERE source = $1`
)

// FinishImport records that an import has gone through all of an original relay's data.
func (db *DB) FinishImport(ctx context.Context) error {
	return db.exec(ctx, addReceipt, originalReceipt)
}

// ImportFinished tells whether FinishImport has ever been called.
func (db *DB) ImportFinished(ctx context.Context) (finished bool, err error) {
	err = db.get(ctx, findReceipt, found(&finished), originalReceipt)
	return finished, err
}
