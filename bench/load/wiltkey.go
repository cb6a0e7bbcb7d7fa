//go:build linux

package load

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/gobwas/ws"

	"wiltkey-relay/bench/wire"
	"wiltkey-relay/proto"
)

// maxDifficulty is the hardest proof of work that one core solves for thousands of users.
const maxDifficulty = 3

// WiltKey is the dialect of a relay. A user's first login earns a token, which later ones present.
type WiltKey struct{}

// device is what the app keeps.
type device struct {
	key               ed25519.PrivateKey
	pubkey, id, token string
	offer, fileToken  string // of the last file
}

func (u *User) identity() *device {
	d := &u.device
	if d.key == nil {
		public, private, _ := ed25519.GenerateKey(rand.Reader) // crypto/rand never fails
		d.key, d.pubkey, d.id = private, hex.EncodeToString(public), proto.IDOf(public).String()
	}
	return d
}

func (WiltKey) upgrades() bool     { return true }
func (WiltKey) opcode() ws.OpCode  { return ws.OpText }
func (WiltKey) greet(*User)        {}
func (WiltKey) askReceipt(u *User) { u.say(ws.OpPing, nil) }

func (WiltKey) address(from *User, to []*User, _ int) []byte {
	if from.Group == 0 {
		return fmt.Appendf(nil, `{"type":"SEND_MESSAGE","recipient_id":%q,"content_type":"text","envelope":`, to[0].identity().id)
	}
	ids := make([]string, len(to))
	for i, u := range to {
		ids[i] = u.identity().id
	}
	return fmt.Appendf(nil, `{"type":"BROADCAST_GROUP_MESSAGE","recipients":["%s"],"content_type":"group_message","envelope":`, strings.Join(ids, `","`))
}

func (WiltKey) spell(envelope []byte) ([]byte, string) {
	spelled, _ := json.Marshal(string(envelope)) // a string always can be
	return spelled, "}"
}

func (WiltKey) receive(u *User, payload []byte) error {
	if bytes.Contains(payload, []byte(`"NEW_MESSAGE"`)) && bytes.IndexByte(payload, wire.StampMark) >= 0 {
		return u.deliver(payload)
	}
	var m struct {
		Type, Challenge, Token string
		Difficulty             int
		DeviceToken            string `json:"device_token"`
		MessageID              string `json:"message_id"`
	}
	if err := json.Unmarshal(payload, &m); err != nil {
		return fmt.Errorf("the relay said %.400q: %w", payload, err)
	}
	d := &u.device
	switch {
	case m.Type == "CHALLENGE":
		u.answerLater(func() []byte { return u.identity().auth(m.Challenge) })
	case m.Type == "TOKEN_CHALLENGE" && m.Difficulty > maxDifficulty:
		return fmt.Errorf("a proof of work of difficulty %d takes too long: start the relay with WK_ISSUANCE_DIFFICULTY=1", m.Difficulty)
	case m.Type == "TOKEN_CHALLENGE":
		u.answerLater(func() []byte { return d.proof(m.Challenge, m.Difficulty) })
	case m.Type == "AUTH_OK":
		if m.DeviceToken != "" {
			d.token = m.DeviceToken
		}
		u.welcomed()
	case m.Type == "FILE_OFFER":
		d.offer = m.MessageID
	case m.Type == "FILE_TOKEN":
		d.fileToken = m.Token
	case m.Type == "ERROR" && u.state == joining:
		// The relay is busy: a close follows, and the user dials again.
	default:
		return fmt.Errorf("the relay said %.400s", payload)
	}
	return nil
}

// answerLater sends a costly answer as a chore, if the socket is still open by then.
func (u *User) answerLater(answer func() []byte) {
	asked := u.socket
	u.engine.later(func() {
		if asked.fd >= 0 {
			u.say(ws.OpText, answer())
			u.flush()
		}
	})
}

func (d *device) auth(challenge string) []byte {
	signature := ed25519.Sign(d.key, []byte(challenge+d.token))
	message := fmt.Appendf(nil, `{"type":"AUTH","pubkey":%q,"signature":"%x","client_caps":["human_challenge"]`, d.pubkey, signature)
	if d.token != "" {
		message = fmt.Appendf(message, `,"device_token":%q`, d.token)
	}
	return append(message, '}')
}

func (d *device) proof(challenge string, difficulty int) []byte {
	for nonce := int64(0); ; nonce++ {
		work := proto.NewWork([]byte(challenge), nonce)
		work.Write([]byte(d.pubkey))
		if proto.WorkDone(work.Sum(nil), difficulty) {
			return fmt.Appendf(nil, `{"type":"AUTH_TOKEN_ISSUE","pow_nonce":%d}`, nonce)
		}
	}
}
