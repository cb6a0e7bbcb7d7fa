//go:build linux

package load

import (
	"bytes"
	"fmt"
	"net/http"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/wire"
)

// File is an envelope that a relay keeps as a file, ready to send. It is never changed.
type File struct{ envelope, tail []byte }

// NewFile prepares an envelope, which takes too long to do while traffic is timed.
func NewFile(envelope []byte) File { return File{envelope, maskedTail(WiltKey{}.spell(envelope))} }

// Upload has all senders send the file at once, each to the recipient at its index, and waits until
// these have been offered it.
func (e *Engine) Upload(file File, senders, recipients []*User) {
	if e.err != nil {
		return
	}
	for i, u := range senders {
		prefix := WiltKey{}.address(u, recipients[i:i+1], len(file.envelope))
		u.socket.write(wire.AppendHead(nil, ws.OpText, prefix, len(file.tail)))
		u.socket.queue(file.tail)
	}
	e.Await("files not offered", func() (left int) {
		for _, u := range recipients {
			if u.device.offer == "" {
				left++
			}
		}
		return left
	})
}

// Download has all users fetch the file that they were offered at once, checks every byte, and
// acknowledges it.
func (e *Engine) Download(file File, users []*User) {
	if e.err != nil {
		return
	}
	downloads := make([]download, len(users))
	for i, u := range users {
		downloads[i] = download{user: u, due: file.envelope}
		u.aboutOffer("REQUEST_FILE")
	}
	e.Await("bytes not downloaded", func() (left int) {
		for i := range downloads {
			d := &downloads[i]
			if d.socket == nil && d.user.device.fileToken != "" {
				d.begin()
			}
			left += len(d.due)
		}
		return left
	})
}

func (u *User) aboutOffer(messageType string) {
	u.say(ws.OpText, fmt.Appendf(nil, `{"type":%q,"message_id":%q}`, messageType, u.device.offer))
	u.flush()
}

type download struct {
	user   *User
	socket *socket
	inBody bool
	due    []byte
}

func (d *download) begin() {
	u := d.user
	if d.socket = u.engine.dial(u.Endpoint.Addr, d); d.socket != nil {
		d.socket.write(fmt.Appendf(nil, "GET /api/v1/file?token=%s HTTP/1.1\r\nHost: %s\r\n\r\n", u.device.fileToken, u.Endpoint.Host))
	}
}

func (d *download) read(data []byte) int {
	e, body := d.user.engine, data
	if !d.inBody {
		status, size, err := cutResponse(data)
		if size == 0 {
			e.Fail(err)
			return 0
		}
		if status != http.StatusOK {
			e.Fail(fmt.Errorf("a download was answered with status %d", status))
		}
		d.inBody, body = true, data[size:]
	}
	var intact bool
	if d.due, intact = bytes.CutPrefix(d.due, body); !intact {
		e.Fail(fmt.Errorf("a download differs from its upload within its last %d bytes", len(d.due)))
	} else if len(d.due) == 0 {
		d.socket.close()
		d.user.aboutOffer("FILE_RECEIVED")
	}
	return len(data)
}

func (d *download) ended(cause error) {
	d.user.engine.Fail(fmt.Errorf("a download ended %d bytes short: %w", len(d.due), cause))
}
