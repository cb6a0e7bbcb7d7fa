package sqldb

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

func TestEveryTableIsBackedUpOrLeftOutOnPurpose(t *testing.T) {
	leftOut := []string{
		"totals", "parcels", "labels", "trash", "usage", "usage_log", "unlabelled", "bodies", "envelopes", "import_marks", // mail
		"stories", "reactions", // which their authors may have deleted since
		"peers", "cargoes", "receipts", "removals", "homes", // where a bridge stands, which must not go back in time
	}
	db := sqliteOpener(t)(t, Options{})
	must(t, db.get(t.Context(), `SELECT name FROM sqlite_schema WHERE type = 'table'`, func(r row) error {
		if table := string(r.bytes(0)); slices.Contains(backedUp, table) == slices.Contains(leftOut, table) {
			t.Errorf("decide whether a backup holds the table %s", table)
		}
		return nil
	}))
}

func TestRestoreKeepsEntitlementsAndSpentVouchers(t *testing.T) {
	ctx, open, scratch, user := t.Context(), sqliteOpener(t), t.TempDir(), proto.IDOf(nil)
	from, to := open(t, Options{}), open(t, Options{})
	until := from.now() + 1000
	must(t, from.ImportPurchase(ctx, store.Purchase{Owner: user, Expires: until}))
	must(t, from.PutPushToken(ctx, user, "push", until))
	for i, db := range []*DB{from, to} {
		_, err := db.Spend(ctx, [32]byte{byte(i)}, until)
		must(t, err)
	}
	var file bytes.Buffer
	must(t, from.Backup(ctx, &file, scratch))

	whole := file.Bytes()
	for at := 0; at < len(whole); at += 97 {
		if _, err := Unpack(ctx, bytes.NewReader(whole[:at]), scratch); !errors.Is(err, ErrBrokenOff) && !errors.Is(err, ErrNoBackup) {
			t.Fatalf("cut at %d: %v", at, err)
		}
	}
	flipped, newer := slices.Clone(whole), bytes.Replace(whole, []byte("1\n"), []byte("2\n"), 1)
	flipped[len(flipped)/2] ^= 1
	for want, content := range map[error][]byte{ErrBrokenOff: flipped, ErrNewerFormat: newer} {
		if _, err := Unpack(ctx, bytes.NewReader(content), scratch); !errors.Is(err, want) {
			t.Fatalf("want %v, got %v", want, err)
		}
	}

	snapshot, err := Unpack(ctx, &file, scratch)
	must(t, err)
	must(t, to.Restore(ctx, snapshot, false))
	must(t, snapshot.Close())
	standings, err := to.Standings(ctx, []proto.ID{user})
	must(t, err)
	if token, _ := to.PushToken(ctx, user); standings[0].PlusUntil != until || token != "push" {
		t.Errorf("restored %+v and the push token %q", standings[0], token)
	}
	for i := range 2 {
		if unspent, err := to.Spend(ctx, [32]byte{byte(i)}, until); unspent || err != nil {
			t.Errorf("voucher %d works again (%v)", i, err)
		}
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("left %v behind (%v)", left, err)
	}
}
