package sidecar

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"wiltkey-relay/internal/gate"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// maxClockSkew is how many seconds a signed timestamp may be off.
const maxClockSkew = 60

// Proof is the fields by which a request shows who made it, as they were sent.
type Proof struct {
	ID, Pubkey, Signature string
	Timestamp             int64
}

// QueryProof reads a Proof from the parameters idName, pubkey, timestamp and sig.
func (r *Request) QueryProof(idName string) Proof {
	timestamp, _ := strconv.ParseInt(r.Query("timestamp"), 10, 64) // a bad one fails the signature
	return Proof{r.Query(idName), r.Query("pubkey"), r.Query("sig"), timestamp}
}

// Signed checks that the identity in proof has just signed text. A wrong signature counts towards
// a ban; a wrong clock does not.
func (r *Request) Signed(proof Proof, text []byte) (proto.ID, error) {
	signer, ok := proto.Verify([]byte(proof.Pubkey), []byte(proof.Signature), text)
	if !ok {
		return proto.ID{}, r.Fail("the signature is missing or wrong")
	}
	if id, ok := proto.ParseID([]byte(proof.ID)); !ok || id != signer {
		return proto.ID{}, r.Fail("the id is not the hash of pubkey")
	}
	const wrongClock = "the timestamp is %d s %s the relay's clock, and may be %d s off: set the device's clock"
	switch now := r.server.opts.Clock.Now().Unix(); {
	case proof.Timestamp < now-maxClockSkew:
		return proto.ID{}, Refuse(http.StatusBadRequest, fmt.Sprintf(wrongClock, uint64(now-proof.Timestamp), "behind", maxClockSkew))
	case proof.Timestamp > now+maxClockSkew:
		return proto.ID{}, Refuse(http.StatusBadRequest, fmt.Sprintf(wrongClock, proof.Timestamp-now, "ahead of", maxClockSkew))
	}
	return signer, nil
}

// Fail counts a failed check towards a ban of the address, and returns the 400 for it.
func (r *Request) Fail(message string) error {
	r.server.opts.Guard.Fail(r.Context(), r.Address)
	return Refuse(http.StatusBadRequest, message)
}

// Gated checks an identity's device token, and returns its standing. A store that is down is never
// a 403, on which the app would delete its token.
func (r *Request) Gated(id proto.ID, deviceToken string) (store.Standing, error) {
	switch standing, err := r.server.opts.Gate.CheckToken(r.Context(), id, []byte(deviceToken)); {
	case err == nil:
		return standing, nil
	case errors.Is(err, gate.ErrTokenMissing):
		return store.Standing{}, Refuse(http.StatusForbidden, "device_token_required")
	case errors.Is(err, gate.ErrTokenInvalid), errors.Is(err, gate.ErrBarred):
		return store.Standing{}, Refuse(http.StatusForbidden, "device_token_invalid")
	}
	return store.Standing{}, store.ErrUnavailable
}

// signedBody is the body of the posts that call their fields id and sig.
type signedBody struct {
	ID          string `json:"id"`
	Pubkey      string `json:"pubkey"`
	Timestamp   int64  `json:"timestamp"`
	Signature   string `json:"sig"`
	Token       string `json:"token"`
	DeviceToken string `json:"device_token"`
}

// read decodes the body, and checks its signature over text.
func (b *signedBody) read(r *Request, text func(id string, timestamp int64) []byte) (proto.ID, error) {
	if err := r.Decode(b); err != nil {
		return proto.ID{}, err
	}
	return r.Signed(Proof{b.ID, b.Pubkey, b.Signature, b.Timestamp}, text(b.ID, b.Timestamp))
}

func (b *signedBody) readGated(r *Request, text func(id string, timestamp int64) []byte) (proto.ID, error) {
	id, err := b.read(r, text)
	if err == nil {
		_, err = r.Gated(id, b.DeviceToken)
	}
	return id, err
}
