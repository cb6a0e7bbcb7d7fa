package check

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/gobwas/ws"

	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

func (v *visit) openSocket() (string, error) {
	ctx, cancel := context.WithTimeout(v.ctx, answerTimeout)
	defer cancel()
	socket, err := client.Dial(ctx, v.base.String(), client.Options{TLS: v.TLS, NetDial: v.Dialer.DialContext})
	if status, _ := errors.AsType[ws.StatusError](err); status == http.StatusServiceUnavailable {
		return "", withFix(err, "the relay is full or stopping: see WK_MAX_SOCKETS and its descriptor limit")
	} else if err != nil {
		return "", withFix(err, "have the proxy pass the Upgrade and Connection headers to /ws, over HTTP/1.1 "+
			"(proxy_http_version and two proxy_set_header lines in nginx)")
	}
	if v.socket != nil {
		v.socket.Close()
	}
	v.socket = socket
	context.AfterFunc(v.ctx, func() { socket.Close() })
	return "the WebSocket opens", nil
}

func (v *visit) login() (string, error) {
	v.who = v.recall()
	err := v.socket.Login(v.who)
	if rejection(err) == proto.RejectTokenInvalid {
		v.who.Token = ""
		if _, err = v.openSocket(); err == nil {
			err = v.socket.Login(v.who)
		}
	}
	// A refused identity is kept too, so that the operator can allow it.
	forgotten := v.remember()
	switch {
	case rejection(err) == proto.RejectRateLimited:
		return "", v.whyNoToken()
	case rejection(err) == proto.RejectChallengeCooldown:
		return "", withFix(err, "this address has failed too many puzzles: wait 30 minutes")
	case err != nil:
		return "", withFix(err, fixLog)
	case forgotten != nil:
		return "", warning("logged in, but each run will take one of this address's daily tokens: "+forgotten.Error(),
			"set HOME to a folder that you may write to")
	}
	return "as " + v.who.ID.String(), nil
}

func rejection(err error) proto.Rejection {
	if rejected, ok := errors.AsType[*client.RejectedError](err); ok {
		return rejected.Reason
	}
	return ""
}

// whyNoToken tells apart the causes that share one rejection. Only the daily cap strikes after the
// relay has asked for work.
func (v *visit) whyNoToken() error {
	if v.banned {
		return failure("a banned address gets no device token", "wait for the ban to end")
	}
	if _, err := v.openSocket(); err != nil {
		return err
	}
	got, err := v.socket.Next(answerTimeout)
	if err == nil {
		err = v.socket.SendJSON(map[string]string{"type": "AUTH", "pubkey": v.who.Pubkey(), "signature": v.who.Sign([]byte(got.Challenge))})
	}
	if err == nil {
		got, err = v.socket.Next(answerTimeout)
	}
	switch {
	case err != nil:
		return withFix(err, fixLog)
	case got.Type == "TOKEN_CHALLENGE":
		return failure("this address has had its device tokens for today", "raise WK_ISSUANCE_DAILY_IP, or wait until midnight UTC")
	}
	return failure("enrolment is closed, or this check's identity is blocked",
		"on the relay's machine, run: wiltkey-relay allow "+v.who.ID.String())
}

// keptIdentity is the file of one URL's identity.
type keptIdentity struct {
	Seed  []byte `json:"seed"`
	Token string `json:"token"`
}

func (v *visit) identityPath() string {
	return filepath.Join(v.IdentityDir, fmt.Sprintf("check-v1-%.8x.json", sha256.Sum256([]byte(v.base.String()))))
}

// recall makes a new identity in place of a missing or damaged one, since nothing depends on it.
func (v *visit) recall() *client.Identity {
	var kept keptIdentity
	text, err := os.ReadFile(v.identityPath())
	if err != nil || json.Unmarshal(text, &kept) != nil || len(kept.Seed) != ed25519.SeedSize {
		return client.NewIdentity()
	}
	who := client.IdentityFromSeed([ed25519.SeedSize]byte(kept.Seed))
	who.Token = kept.Token
	return who
}

func (v *visit) remember() error {
	if v.IdentityDir == "" {
		return errors.New("there is no folder to keep the identity in")
	}
	text, err := json.Marshal(keptIdentity{v.who.Key.Seed(), v.who.Token})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(v.IdentityDir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(v.identityPath(), text, 0o600)
}
