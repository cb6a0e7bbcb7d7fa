package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/gobwas/ws"

	"wiltkey-relay/proto"
)

// On the wire these lie between the size of a file and twice that, where the relay scans in memory.
func TestDecodedSizeDecidesWhatIsAFile(t *testing.T) {
	s := start(t)
	a, b := s.newcomer(), s.newcomer()
	envelope := func(size int) string {
		text := `{"d":"` + strings.Repeat(`\n`, size/4)
		return text + strings.Repeat("x", size-len(text)-2) + `"}`
	}
	send := func(envelope string) {
		spelled, err := json.Marshal(envelope)
		must(t, err)
		must(t, a.WriteFrame(ws.OpText, true, fmt.Appendf(nil, `{"type":"SEND_MESSAGE","recipient_id":"%s","content_type":"\u0069mage","envelope":%s}`, b.ID, spelled)))
	}

	send(envelope(proto.MinFile - 1))
	if m := b.expect("NEW_MESSAGE"); m.Envelope != envelope(proto.MinFile-1) || m.ContentType != "image" {
		t.Fatalf("got %.200s", m.Raw)
	}
	send(envelope(proto.MinFile))
	if m := b.expect("FILE_OFFER"); m.Size != proto.MinFile || m.ContentType != "image" {
		t.Fatalf("got %.200s", m.Raw)
	}
}
