//go:build linux

package crowd

import (
	"strconv"
	"strings"

	"wiltkey-relay/bench/chaos/history"
)

const envelopeStart = `{"n":`

// envelope returns a message's text, every part of which depends on its number.
func envelope(id history.MessageID, size int) string {
	number := strconv.Itoa(int(id))
	head, tail := envelopeStart+number+`,"d":"`, `"}`
	room := max(size-len(head)-len(tail), 0)
	return head + strings.Repeat(number+"/", room/len(number)+1)[:room] + tail
}

// numberOf reads the number of an envelope or of a file's meta. It returns -1 if there is none.
func numberOf(text string) history.MessageID {
	digits, _, _ := strings.Cut(strings.TrimPrefix(text, envelopeStart), ",")
	number, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		return -1
	}
	return history.MessageID(number)
}
