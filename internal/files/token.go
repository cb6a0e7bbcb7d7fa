package files

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"time"

	"github.com/google/uuid"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const tokenLife = 10 * time.Minute

// tokenFormat is authenticated with each token, so that another format's never passes.
var tokenFormat = []byte("download token 1")

// ErrBadToken refuses a download token that this relay did not make, or that has expired.
var ErrBadToken = errors.New("the download token is invalid or has expired")

// Grant is the leave to download one file.
type Grant struct {
	Token   string
	Size    int64
	Expires int64 // of the token
}

// Ticket is what a download token says. Tokens are encrypted as well as authenticated, because
// they end up in the access logs of proxies.
type Ticket struct {
	User      proto.ID
	MessageID uuid.UUID
	Expires   int64
}

// Grant makes a token for a user's own claim, or fails with store.ErrNotFound.
func (f *Files) Grant(ctx context.Context, user proto.ID, messageID []byte) (Grant, error) {
	claim, err := f.Claim(ctx, user, messageID)
	if err != nil {
		return Grant{}, err
	}
	sealer, err := f.tokenSealer(ctx)
	if err != nil {
		return Grant{}, err
	}
	ticket := Ticket{user, claim.MessageID, f.opts.Clock.Now().Add(tokenLife).Unix()}
	plain, err := binary.Append(nil, binary.BigEndian, ticket)
	return Grant{hex.EncodeToString(sealer.Seal(nil, nil, plain, tokenFormat)), claim.Size, ticket.Expires}, err
}

// Redeem reads a token, or fails with ErrBadToken or store.ErrUnavailable.
func (f *Files) Redeem(ctx context.Context, token string) (ticket Ticket, err error) {
	sealer, err := f.tokenSealer(ctx)
	if err != nil {
		return Ticket{}, err
	}
	data, err := hex.DecodeString(token)
	if err == nil {
		data, err = sealer.Open(nil, nil, data, tokenFormat)
	}
	if err == nil {
		_, err = binary.Decode(data, binary.BigEndian, &ticket)
	}
	if err != nil || ticket.Expires <= f.opts.Clock.Now().Unix() {
		return Ticket{}, ErrBadToken
	}
	return ticket, nil
}

func (f *Files) tokenSealer(ctx context.Context) (cipher.AEAD, error) {
	if sealer := f.sealer.Load(); sealer != nil {
		return *sealer, nil
	}
	secret, err := f.opts.TokenKey(ctx)
	if err != nil {
		return nil, store.ErrUnavailable
	}
	key := sha256.Sum256(secret)
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	if err == nil {
		f.sealer.Store(&sealer)
	}
	return sealer, err
}
