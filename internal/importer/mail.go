package importer

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/redis/rueidis"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/sqldb"
)

const (
	kindMail  = "messages"
	kindFiles = "files"
)

// order makes Seqs from the times at which mail was accepted: Unix microseconds, which lie below
// all that the router gives out. Letters of one recipient and time keep the order in which they come.
type order struct {
	recipient proto.ID
	last      store.Seq
}

func (o *order) next(recipient proto.ID, accepted time.Time) store.Seq {
	if recipient != o.recipient {
		*o = order{recipient: recipient}
	}
	o.last = max(o.last+1, store.Seq(accepted.UnixMicro()))
	return o.last
}

// newLetter lacks a Seq and an envelope.
func newLetter(recipient proto.ID, senderID, contentType string, expires int64) (*store.Letter, error) {
	letter := &store.Letter{Recipient: recipient, ContentType: []byte(contentType), Expires: expires}
	if contentType == "nuke" {
		letter.Kind = store.Nuke
	}
	if senderID == "offline_queue_router" || senderID == "" {
		return letter, nil
	}
	sender, err := parseUser(senderID)
	letter.Sender, letter.Payer = sender, sender
	return letter, err
}

func setEnvelope(letter *store.Letter, envelope []byte) {
	letter.Envelope, letter.Size = proto.AppendText(nil, envelope), int64(len(envelope))
}

// messageColumns are what readMessage reads.
var messageColumns = []string{"id", "recipient_id", "sender_id", "content_type", "created_at", "expires_at"}

// readMessage returns a row of messages without its envelope, and the id that a file keeps.
func readMessage(row *row, o *order) (a sqldb.Arrival, id uuid.UUID, err error) {
	id = row.uuid()
	recipient, sender, contentType, created, expires := row.id(), row.text(), row.text(), row.time(), row.unix()
	if row.err != nil {
		return a, id, row.err
	}
	a = sqldb.Arrival{Origin: origin("messages", id.String(), recipient.String()), Expires: expires}
	a.Letter, err = newLetter(recipient, sender, contentType, expires)
	a.Letter.Seq = o.next(recipient, created)
	return a, id, err
}

// copyMessages copies the rows that hold their envelope.
func (r *run) copyMessages(ctx context.Context) error {
	t := r.report.tally(kindMail)
	var o order
	return r.eachRow(ctx, t, selection{
		"messages", append(messageColumns, ifSmall("envelope")...),
		"WHERE coalesce(bucket_url, '') = '' ORDER BY recipient_id, created_at, ctid",
	}, func(row *row) error {
		a, id, err := readMessage(row, &o)
		if err != nil {
			return err
		}
		switch row.text() {
		case "true":
			setEnvelope(a.Letter, []byte(row.text()))
			return r.add(ctx, t, a)
		case "false":
			return r.addFile(ctx, a, id, r.postgres.pieces("messages", "envelope", id.String()))
		}
		return bad("it has neither an envelope nor a bucket_url")
	})
}

// copyQueue copies a sorted set. Its scores are expiries, from which the hold leads back to the time
// of acceptance, and so to a letter's place among those from Postgres.
func (r *run) copyQueue(ctx context.Context, t *tally, s *redisSource, key, name string) error {
	recipient, err := parseUser(name)
	if err != nil {
		return err
	}
	hold, err := r.holdOf(ctx, name)
	if err != nil {
		return err
	}
	var messages, nukes order
	copyMember := func(member rueidis.ZScore) error {
		var m struct {
			SenderID    string          `json:"sender_id"`
			Envelope    json.RawMessage `json:"envelope"`
			ContentType string          `json:"content_type"`
		}
		if json.Unmarshal(readOnly(member.Member), &m) != nil || !bytes.HasPrefix(m.Envelope, []byte(`"`)) || !utf8.Valid(m.Envelope) {
			return bad("a member is not JSON with an envelope")
		}
		spelled := proto.Text(m.Envelope[1 : len(m.Envelope)-1])
		envelope := spelled.AppendDecoded(spelled[:0])
		if latest := r.Clock.Now().AddDate(1, 0, 0); member.Score > float64(latest.Unix()) {
			return bad("a score is no expiry in Unix seconds")
		}
		expires := time.UnixMicro(int64(max(member.Score, 0) * 1e6))
		letter, err := newLetter(recipient, m.SenderID, m.ContentType, expires.Unix())
		if err != nil {
			return err
		}
		if letter.Kind == store.Nuke {
			letter.Seq = nukes.next(recipient, expires.Add(-proto.NukeHold))
		} else {
			letter.Seq = messages.next(recipient, expires.Add(-hold))
		}
		// The score is part of the name: the same text, queued again later, is another message.
		a := sqldb.Arrival{Origin: origin(key, strconv.FormatInt(letter.Expires, 10), member.Member), Expires: letter.Expires, Letter: letter}
		if len(envelope) >= proto.MinFile {
			return r.addFile(ctx, a, uuid.New(), func(_ context.Context, w io.Writer) error {
				_, err := io.Copy(w, io.LimitReader(bytes.NewReader(envelope), proto.MaxFile+1)) // in pieces
				return err
			})
		}
		setEnvelope(letter, envelope)
		return r.add(ctx, t, a)
	}
	return s.eachMember(ctx, key, func(member rueidis.ZScore) error {
		return r.report.settle(t, "Redis queue:*", copyMember(member))
	})
}

// holdOf returns how long the original holds a user's mail.
func (r *run) holdOf(ctx context.Context, user string) (time.Duration, error) {
	hold := proto.Hold
	if r.postgres == nil || r.postgres.tables["entitlements"] == "" {
		return hold, nil
	}
	query := "SELECT expires_at::text FROM " + r.postgres.tables["entitlements"] + " WHERE user_id = $1"
	err := r.postgres.query(ctx, query, func(values [][]byte) error {
		if row := (row{names: []string{"expires_at"}, values: values, zone: r.source.Zone}); !r.expired(row.unix()) {
			hold = proto.PlusHold
		}
		return nil
	}, user)
	return hold, err
}
