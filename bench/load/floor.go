//go:build linux

package load

import (
	"encoding/binary"

	"github.com/gobwas/ws"
)

// Floor is the dialect of package floor. It sends the very frames that a relay gets.
type Floor struct{ WiltKey }

func (Floor) upgrades() bool { return false }

func (Floor) greet(u *User) {
	numbers := binary.BigEndian.AppendUint32(nil, u.number)
	for _, to := range u.Audience {
		numbers = binary.BigEndian.AppendUint32(numbers, to.number)
	}
	u.say(ws.OpBinary, numbers)
}

func (Floor) receive(u *User, payload []byte) error {
	if u.state == joining {
		u.welcomed()
		return nil
	}
	return u.deliver(payload)
}
