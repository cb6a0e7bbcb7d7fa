package proto

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"filippo.io/edwards25519"
)

func signed(text []byte) (id ID, pubkeyHex, signatureHex []byte) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	public := key.Public().(ed25519.PublicKey)
	return sha256.Sum256(public), hex.AppendEncode(nil, public), hex.AppendEncode(nil, ed25519.Sign(key, text))
}

func TestVerify(t *testing.T) {
	text := []byte("challenge")
	want, key, signature := signed(text)
	if got, ok := Verify(bytes.ToUpper(key), signature, text); !ok || got != want {
		t.Errorf("got %v, %v", got, ok)
	}
	for i, bad := range [][3][]byte{{key, signature, text[1:]}, {key[2:], signature, text}, {signature, signature, text}, {key, nil, text}} {
		if _, ok := Verify(bad[0], bad[1], bad[2]); ok {
			t.Errorf("bad input %d passed", i)
		}
	}
}

// Each encoding gets a forgery that the standard library accepts.
func TestSmallOrderKeysAreRefused(t *testing.T) {
	identity := edwards25519.NewIdentityPoint()
	forgery := append(identity.Bytes(), make([]byte, 32)...)
	points := map[string]bool{}
	for _, y := range smallOrderKeys {
		for _, sign := range []byte{0, 0x80} {
			key, _ := hex.DecodeString(y)
			key[31] |= sign
			point, err := new(edwards25519.Point).SetBytes(key)
			if err != nil || new(edwards25519.Point).MultByCofactor(point).Equal(identity) != 1 {
				t.Fatalf("%x is not of small order: %v", key, err)
			}
			points[string(point.Bytes())] = true
			var text []byte
			for n := 0; !ed25519.Verify(key, text, forgery); n++ {
				text = []byte(strconv.Itoa(n))
			}
			if _, ok := Verify(hex.AppendEncode(nil, key), hex.AppendEncode(nil, forgery), text); ok {
				t.Errorf("%x passed", key)
			}
		}
	}
	if len(points) != 8 {
		t.Errorf("the list covers %d of the 8 points", len(points))
	}
}

func TestWorkAndPuzzle(t *testing.T) {
	for n := range int64(2000) {
		work := NewWork([]byte("c"), n-5)
		work.Write([]byte("payload"))
		want := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "c%dpayload", n-5)))
		for _, difficulty := range []int{0, 1, 2, 3, 65} {
			if WorkDone(work.Sum(nil), difficulty) != strings.HasPrefix(want, strings.Repeat("0", difficulty)) {
				t.Fatalf("%s at difficulty %d", want, difficulty)
			}
		}
		shift := int64(sha256.Sum256([]byte(want + "k"))[0])
		if answer := PuzzleAnswer([]byte(want)); answer < 0 || answer >= PuzzleStrips || (shift+answer)%PuzzleStrips != 0 {
			t.Fatalf("%d does not undo a shift of %d", answer, shift)
		}
	}
}

func TestSignedTexts(t *testing.T) {
	for _, c := range []struct {
		got  []byte
		want string
	}{
		{QueueStatusText("Id", 7), "Id:7"},
		{PushRegisterText("Id", 7, "t"), "Id:7:t"},
		{PushUnregisterText("Id", 7), "Id:7"},
		{EntitlementText("Id", 7), "Id:7"},
		{IntegrityChallengeText("Id", 7), "INTEGRITY_CHALLENGE:Id:7"},
		{IntegrityAttestText("Id", 7, ""), "INTEGRITY_ATTEST:Id:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855:7"},
		{SocialBudgetText("Id", 7), "WILTKEY_SOCIAL_BUDGET:Id:7"},
		{SocialWipeText("Id", 7), "WILTKEY_SOCIAL_WIPE:Id:7"},
		{VoucherText("Hash", 7), "Hash:7"},
		{CertificateText("Id", "play_plus", 7, 8), "WILTKEY_ATTESTATION:Id:play_plus:7:8"},
	} {
		if string(c.got) != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}

func BenchmarkVerify(b *testing.B) {
	text := []byte(someID + someID)
	_, key, signature := signed(text)
	b.ReportAllocs()
	for b.Loop() {
		if _, ok := Verify(key, signature, text); !ok {
			b.Fatal("refused")
		}
	}
}
