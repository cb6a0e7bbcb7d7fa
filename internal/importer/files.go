package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"
	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"

	"wiltkey-relay/internal/state"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

// reservationTime is how long a body may take to be stored and claimed.
const reservationTime = time.Hour

// body writes the bytes of a file.
type body func(context.Context, io.Writer) error

// file is a body that has been stored, and is reserved until it is released.
type file struct {
	id   store.BodyID
	size int64
	// spelled is its length as a JSON string.
	spelled int64
	kind    store.Kind
	meta    proto.Text
}

// spoolPath ends as the relay's own spools do, so that its start clears what a killed import left.
func (r *run) spoolPath() string {
	return filepath.Join(r.Config.DataDir, state.SpoolDir, "import.spool")
}

// gauge measures a body on its way to the spool.
type gauge struct {
	size, spelled int64
	meta          proto.Meta
	scratch       []byte
}

func (g *gauge) Write(p []byte) (int, error) {
	if g.size += int64(len(p)); g.size > proto.MaxFile {
		return 0, bad("the file is over %d MB", proto.MaxFile>>20)
	}
	g.scratch = proto.AppendText(g.scratch[:0], p)
	g.spelled += int64(len(g.scratch))
	return g.meta.Write(p)
}

// measure passes a body on to w. It trusts neither the size nor the meta that the source has.
func measure(ctx context.Context, read body, w io.Writer) (*file, error) {
	var g gauge
	checked := transform.NewWriter(io.MultiWriter(&g, w), encoding.UTF8Validator)
	err := read(ctx, checked)
	if err == nil {
		err = checked.Close()
	}
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		return nil, bad("the file is not UTF-8")
	} else if err != nil {
		return nil, err
	}
	f := &file{id: uuid.New(), size: g.size, spelled: g.spelled, kind: store.Inline}
	if meta, ok := g.meta.Result(); ok {
		f.kind, f.meta = store.Offer, proto.AppendText(nil, meta)
	}
	return f, nil
}

func (r *run) storeFile(ctx context.Context, payer proto.ID, read body) (*file, error) {
	if r.DryRun {
		return measure(ctx, read, io.Discard)
	}
	spool, err := os.OpenFile(r.spoolPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer os.Remove(spool.Name())
	f, err := measure(ctx, read, spool)
	if err = errors.Join(err, spool.Close()); err != nil {
		return nil, err
	}
	err = r.stores.DB.Reserve(ctx, store.Reservation{
		Body: f.id, Payer: payer, Size: f.size, Allowance: state.Unlimited, Until: r.Clock.Now().Add(reservationTime).Unix(),
	})
	if err == nil {
		err = r.stores.Blobs.Put(ctx, f.id, spool.Name())
	}
	if err != nil {
		return nil, fmt.Errorf("storing a file: %w", err)
	}
	return f, nil
}

// release stores the claims on a file, if there is one, and then leaves it to them.
func (r *run) release(ctx context.Context, f *file) error {
	if f == nil || r.DryRun {
		return nil
	}
	if err := r.flush(ctx); err != nil {
		return err
	}
	return r.stores.DB.Release(ctx, f.id)
}

func (r *run) claim(ctx context.Context, f *file, a sqldb.Arrival, messageID uuid.UUID) error {
	l := a.Letter
	l.Kind, l.Body, l.Size, l.Envelope, l.MessageID = f.kind, f.id, f.size, f.meta, messageID
	return r.add(ctx, r.report.tally(kindFiles), a)
}

// withOwnFile stores the body of an arrival, if that is new, and has add put it into the batch.
func (r *run) withOwnFile(ctx context.Context, t *tally, a *sqldb.Arrival, payer proto.ID, read body, add func(*file) error) error {
	if isNew, err := r.isNew(ctx, t, a); !isNew {
		return err
	}
	f, err := r.storeFile(ctx, payer, read)
	if err == nil {
		err = add(f)
	}
	if err != nil {
		return err
	}
	return r.release(ctx, f)
}

// addFile adds a letter with a body of its own.
func (r *run) addFile(ctx context.Context, a sqldb.Arrival, messageID uuid.UUID, read body) error {
	return r.withOwnFile(ctx, r.report.tally(kindFiles), &a, a.Letter.Payer, read, func(f *file) error { return r.claim(ctx, f, a, messageID) })
}

// copyFiles copies the rows that name an object. Those that share one come together, and share a body.
func (r *run) copyFiles(ctx context.Context) error {
	t := r.report.tally(kindFiles)
	var shared struct {
		url  string
		file *file
		err  error
	}
	err := r.eachRow(ctx, t, selection{
		"messages", append(messageColumns, "bucket_url"), "WHERE bucket_url <> '' ORDER BY bucket_url, ctid",
	}, func(row *row) error {
		a, id, err := readMessage(row, new(order))
		if err != nil {
			return err
		}
		if isNew, err := r.isNew(ctx, t, &a); !isNew {
			return err
		}
		if url := row.text(); url != shared.url {
			if err := r.release(ctx, shared.file); err != nil {
				return err
			}
			shared.url = url
			shared.file, shared.err = r.storeFile(ctx, a.Letter.Payer, r.objects.at(url))
		}
		if shared.err != nil {
			return shared.err
		}
		return r.claim(ctx, shared.file, a, id)
	})
	if err != nil {
		return err
	}
	return r.release(ctx, shared.file)
}
