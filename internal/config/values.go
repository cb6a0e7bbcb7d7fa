package config

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/caarlos0/env/v11"
	"github.com/dustin/go-humanize"
)

// Enrolment says who may get a first device token.
type Enrolment string

// The values of WK_ENROLMENT.
const (
	EnrolmentOpen   Enrolment = "open"
	EnrolmentClosed Enrolment = "closed"
)

// Plus says who has Plus.
type Plus string

// The values of WK_PLUS.
const (
	PlusVerified Plus = "verified"
	PlusEveryone Plus = "everyone"
)

// ChallengeMode says when a device token takes a puzzle.
type ChallengeMode string

// The values of WK_CHALLENGE_MODE.
const (
	ChallengeOff      ChallengeMode = "off"
	ChallengeAdaptive ChallengeMode = "adaptive"
	ChallengeAlways   ChallengeMode = "always"
)

// Size is a number of bytes.
type Size int64

// parsers reads each type of setting. An error completes a sentence that the setting's name begins.
var parsers = func() map[reflect.Type]env.ParserFunc {
	all := map[reflect.Type]env.ParserFunc{}
	add(all, parseBool, "true or false (or yes, no, on, off, 1, 0)")
	add(all, oneOf(EnrolmentOpen, EnrolmentClosed), "open or closed")
	add(all, oneOf(PlusVerified, PlusEveryone), "verified or everyone")
	add(all, parseChallengeMode, "off, adaptive or always")
	add(all, parseSize, "a size of 1MB or more, such as 500MB or 1.5GB")
	add(all, parsePrivateKey, "an Ed25519 private key of 128 hex digits: the seed, then its public key")
	add(all, parseHost, "an IP address or host name without a port, such as 127.0.0.1")
	add(all, parseListenAddr, "host:port, such as 127.0.0.1:8091, or off")
	add(all, parseProxies, "IP addresses or CIDR ranges with commas between, such as 127.0.0.1,10.0.0.0/8, or none")
	add(all, parseRedisAddr, "host:port, several with commas between, or a redis:// or rediss:// URL"+encodePassword)
	add(all, parsePostgresURL, "a URL such as postgres://user:password@host:5432/database"+encodePassword)
	add(all, parseEndpoint, "a host, host:port, or an http:// or https:// URL without a path")
	add(all, parsePeers, "KEY or KEY@URL entries with commas between, each KEY once: 64 hex digits as "+
		"`wiltkey-relay key` prints them, and a URL that starts with wss://, ws://, https:// or http://")
	return all
}()

const encodePassword = ", with any of @ : / ? # % in the password percent-encoded"

func add[T any](all map[reflect.Type]env.ParserFunc, parse func(string) (T, bool), want string) {
	all[reflect.TypeFor[T]()] = func(text string) (any, error) {
		if value, ok := parse(text); ok {
			return value, nil
		}
		return nil, errors.New("must be " + want)
	}
}

func oneOf[T ~string](choices ...T) func(string) (T, bool) {
	return func(text string) (T, bool) {
		choice := T(strings.ToLower(text))
		return choice, slices.Contains(choices, choice)
	}
}

func parseBool(text string) (value, ok bool) {
	_, yes := oneOf("true", "t", "yes", "y", "on", "1")(text)
	return yes, yes || isOff(text)
}

func isOff(text string) bool {
	_, off := oneOf("false", "f", "no", "n", "off", "0", "none")(text)
	return off
}

func parseChallengeMode(text string) (ChallengeMode, bool) {
	if isOff(text) {
		return ChallengeOff, true
	}
	return oneOf(ChallengeAdaptive, ChallengeAlways)(text)
}

// sizeText has no comma, since 1,5GB would be read as 15GB.
var sizeText = regexp.MustCompile(`(?i)^([\d.]+)\s*(?:([kmgtp])i?)?b?$`)

func parseSize(text string) (Size, bool) {
	parts := sizeText.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	if parts[2] != "" {
		text = parts[1] + parts[2] + "iB" // every unit is binary
	}
	size, err := humanize.ParseBytes(text)
	return Size(size), err == nil && size >= 1<<20 && size <= math.MaxInt64
}

// parsePrivateKey also checks the public half: with a wrong one, no signature would verify.
func parsePrivateKey(text string) (ed25519.PrivateKey, bool) {
	key, err := hex.DecodeString(text)
	return key, err == nil && len(key) == ed25519.PrivateKeySize &&
		ed25519.NewKeyFromSeed(key[:ed25519.SeedSize]).Equal(ed25519.PrivateKey(key))
}

// parseList reads one entry or more, with commas or spaces between.
func parseList[T any](text string, parse func(string) (T, bool)) ([]T, bool) {
	var list []T
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		value, ok := parse(entry)
		if !ok {
			return nil, false
		}
		list = append(list, value)
	}
	return list, len(list) > 0
}
