package proto

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// node is a JSON value as the reference parser read it.
type node struct {
	kind     jsontext.Kind
	text     string
	keys     []string
	children []node
	from, to int // of its spelling
}

func parse(in []byte) (root node, ok bool) {
	dec := jsontext.NewDecoder(bytes.NewReader(in), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	root, ok = parseValue(dec)
	_, err := dec.ReadToken()
	return root, ok && err == io.EOF && root.kind == '{' //nolint:errorlint // only the bare value is a clean end
}

func parseValue(dec *jsontext.Decoder) (n node, ok bool) {
	if n.kind = dec.PeekKind(); n.kind != '{' && n.kind != '[' {
		raw, err := dec.ReadValue()
		n.text, n.to = string(raw), int(dec.InputOffset())
		n.from = n.to - len(raw)
		return n, err == nil && (n.kind != '"' || json.Unmarshal(raw, &n.text) == nil)
	}
	if _, err := dec.ReadToken(); err != nil || dec.StackDepth() > MaxDepth {
		return n, false
	}
	for dec.PeekKind() != '}' && dec.PeekKind() != ']' {
		child, ok := parseValue(dec)
		if !ok {
			return n, false
		}
		if n.kind == '{' && len(n.keys) == len(n.children) {
			n.keys = append(n.keys, child.text)
		} else {
			n.children = append(n.children, child)
		}
	}
	_, err := dec.ReadToken()
	return n, err == nil
}

// expectation applies the protocol's rules to a parsed object.
type expectation struct {
	object node
	bad    *bool
}

func (e expectation) get(key string, kind jsontext.Kind, required bool) (found node, ok bool) {
	for i, child := range e.object.children {
		if e.object.keys[i] == key && child.kind != 'n' {
			*e.bad = *e.bad || ok || child.kind != kind
			found, ok = child, true
		}
	}
	*e.bad = *e.bad || required && !ok
	return found, ok
}

func (e expectation) text(key string, required bool) []byte {
	n, _ := e.get(key, '"', required)
	*e.bad = *e.bad || (key == "status" || key == "content_type") && len(n.text) > MaxLabel
	return []byte(n.text)
}

func (e expectation) number(key string) Number {
	n, given := e.get(key, '0', false)
	value, err := strconv.ParseInt(n.text, 10, 64)
	*e.bad = *e.bad || given && err != nil
	return Number{value, given}
}

func (e expectation) list(key string, required bool) (entries []string) {
	n, _ := e.get(key, '[', required)
	for _, child := range n.children {
		*e.bad = *e.bad || child.kind != '"' && child.kind != 'n'
		if child.kind == '"' && child.text != "" {
			entries = append(entries, child.text)
		}
	}
	return entries
}

func referenceID(text string) (id ID, ok bool) {
	decoded, err := hex.DecodeString(text)
	if err != nil || len(decoded) != len(id) {
		return id, false
	}
	return ID(decoded), true
}

// expect returns the message, with its body decoded, that a scanner must find in an input far
// below MaxOtherFields; or nil if it must fail.
func expect(in []byte, post bool) *Message {
	root, ok := parse(in)
	if !ok || !utf8.Valid(in) {
		return nil
	}
	var m Message
	e := expectation{root, new(bool)}
	to := func() {
		m.Recipient, ok = referenceID(string(e.text("recipient_id", true)))
		*e.bad = *e.bad || !ok
	}
	ids := func(key string, required bool) {
		for _, entry := range e.list(key, required) {
			if id, ok := referenceID(entry); ok {
				m.IDs = append(m.IDs, id)
			}
		}
	}
	if post {
		to()
		m.Type, m.Body, m.Challenge, m.Nonce = QueuePost, e.text("envelope", true), e.text("challenge", false), e.number("nonce")
		e.object, ok = e.get("voucher", '{', false)
		if e.object.kind == '{' {
			m.Voucher = Voucher{e.text("recipient_public_key", false), e.text("sender_key_hash", false), e.text("signature", false), e.number("expiry"), ok}
		}
	} else {
		switch string(e.text("type", true)) {
		case "AUTH":
			m.Type, m.Pubkey, m.Signature, m.DeviceToken = Auth, e.text("pubkey", true), e.text("signature", true), e.text("device_token", false)
			m.SolvesPuzzles = slices.Contains(e.list("client_caps", false), "human_challenge")
		case "AUTH_TOKEN_ISSUE":
			m.Type, m.Nonce = AuthTokenIssue, e.number("pow_nonce")
		case "AUTH_CHALLENGE_SOLUTION":
			m.Type, m.ChallengeID, m.Answer = AuthChallengeSolution, e.text("challenge_id", false), e.number("answer")
		case "SEND_MESSAGE":
			to()
			m.Type, m.Body, m.ContentType = SendMessage, e.text("envelope", true), e.text("content_type", false)
		case "BROADCAST_GROUP_MESSAGE":
			ids("recipients", true)
			m.Type, m.Body, m.ContentType = BroadcastGroupMessage, e.text("envelope", true), e.text("content_type", false)
		case "TYPING_STATUS":
			to()
			m.Type, m.Status = TypingStatus, e.text("status", true)
		case "NUKE_RECIPIENT":
			to()
			m.Type, m.Body = NukeRecipient, e.text("nuke_envelope", true)
		case "ACK_NUKE":
			m.Type = AckNuke
		case "REQUEST_FILE":
			m.Type, m.MessageID = RequestFile, e.text("message_id", true)
		case "FILE_RECEIVED":
			m.Type, m.MessageID = FileReceived, e.text("message_id", true)
		case "REQUEST_PENDING_FILES":
			m.Type = RequestPendingFiles
		case "POST_STORY":
			m.Type, m.Body, m.StoryType, m.MediaMeta = PostStory, e.text("ciphertext_b64", true), e.text("story_type", true), e.text("media_meta", false)
		case "FETCH_STORIES":
			m.Type = FetchStories
			ids("contacts", false)
		case "STORY_REACT":
			m.Type, m.StoryID, m.Emoji = StoryReact, e.text("story_id", true), e.text("emoji", true)
		case "FETCH_STORY_REACTIONS":
			m.Type, m.StoryID = FetchStoryReactions, e.text("story_id", true)
		case "DELETE_STORY":
			m.Type, m.StoryID = DeleteStory, e.text("story_id", true)
		}
	}
	if m.BodySize = int64(len(m.Body)); *e.bad {
		return nil
	}
	return &m
}

// describe spells the fields that are meaningful for the message's type.
func describe(m Message) string {
	known := schemas[m.Type].known
	if !known.has(fieldRecipient) {
		m.Recipient = ID{}
	}
	if m.Type != AuthTokenIssue && m.Type != QueuePost {
		m.Nonce = Number{}
	}
	if m.Type != AuthChallengeSolution {
		m.Answer = Number{}
	}
	m.SolvesPuzzles = m.SolvesPuzzles && m.Type == Auth
	return fmt.Sprintf("%+v", m)
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// stream scans pieces, and puts what the sink got in Body.
func stream(t failer, s *Scanner, post bool, pieces [][]byte) (*Message, error) {
	var sink bytes.Buffer
	if post {
		s.BeginPost(&sink)
	} else {
		s.Begin(&sink)
	}
	for _, piece := range pieces {
		chunk := bytes.Clone(piece)
		if n, err := s.Write(chunk); err == nil && n != len(chunk) || !bytes.Equal(chunk, piece) {
			t.Fatalf("Write took %d bytes of %q, and left %q", n, piece, chunk)
		}
		clear(chunk)
	}
	m, err := s.End()
	if err == nil {
		if m.Body != nil {
			t.Fatalf("a streamed message has the body %q", m.Body)
		}
		m.Body = sink.Bytes()
	}
	return m, err
}

// cuts returns in as single bytes, and as two pieces cut at every byte.
func cuts(in []byte) [][][]byte {
	all := [][][]byte{slices.Collect(slices.Chunk(in, 1))}
	for at := range len(in) + 1 {
		all = append(all, [][]byte{in[:at], in[at:]})
	}
	return all
}

func checkScanner(t failer, s *Scanner, in []byte) {
	for _, post := range []bool{true, false} {
		if !post && !utf8.Valid(in) {
			return
		}
		want := expect(in, post)
		compare := func(how any, got *Message, err error) {
			if (err != nil) != (want == nil) {
				t.Fatalf("%q (post: %v): got error %v, want %+v", how, post, err, want)
			}
			if err == nil && describe(*got) != describe(*want) {
				t.Fatalf("%q (post: %v):\n got %+v\nwant %+v", how, post, got, want)
			}
		}
		for _, pieces := range cuts(in) {
			got, err := stream(t, s, post, pieces)
			compare(pieces, got, err)
		}
		if post {
			continue
		}
		got, err := s.Scan(bytes.Clone(in))
		if err == nil {
			// Unquoting is strict about lone surrogates, which must have been mended.
			body, err := jsontext.AppendUnquote(nil, []byte(`"`+string(got.Body)+`"`))
			if err != nil {
				t.Fatalf("%q: the body is spelled %q: %v", in, got.Body, err)
			}
			got.Body = body
		}
		compare(in, got, err)
	}
}

func checkMeta(t failer, in []byte) {
	root, ok := parse(in)
	var want strings.Builder
	copied := 0
	for i, child := range root.children {
		if ok && root.keys[i] == "d" {
			ok = child.kind == '"'
			want.WriteString(string(in[copied:max(copied, child.from)]) + `""`)
			copied = child.to
		}
	}
	if ok = ok && copied > 0; ok {
		want.Write(in[copied:])
	}
	for _, pieces := range cuts(in) {
		var m Meta
		for _, piece := range pieces {
			if n, err := m.Write(piece); n != len(piece) || err != nil {
				t.Fatalf("Write(%q) = %d, %v", piece, n, err)
			}
		}
		if got, gotOK := m.Result(); gotOK != ok || ok && string(got) != want.String() {
			t.Fatalf("%q: got %q, %v; want %q, %v", pieces, got, gotOK, want.String(), ok)
		}
	}
}

var fuzzSeeds = []string{
	string(chatMessage),
	`{"envelope":"\ud83d\ude00\ud800\ud800\udc00\udc00\n\\\"é","nuke_envelope":"x","recipient_id":"` + someID + `","type":"NUKE_RECIPIENT"}`,
	`{"type":"AUTH","pubkey":"a","signature":"b","client_caps":["x",null,"human_challenge"],"x":[{"y":-1.5e+3},true,false]}`,
	`{"contacts":["` + someID + `","","z"],"recipients":[1],"t\u0079pe":"FETCH_STORIES"}`,
	`{"recipient_id":"` + someID + `","envelope":"","nonce":0,"voucher":{"expiry":12,"signature":"s"}}`,
	`{"type":"AUTH_CHALLENGE_SOLUTION","answer":-0,"challenge_id":null}`,
	` { "t" : {"d":"kept"}, "\u0064" : "a\"b\u00e9", "n":[0.1] } `,
}

func fuzzWith(f *testing.F, check func(*testing.T, []byte)) {
	for _, seed := range fuzzSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		if len(in) <= 1024 { // cutting at every byte is quadratic
			check(t, in)
		}
	})
}

func FuzzScanner(f *testing.F) {
	fuzzWith(f, func(t *testing.T, in []byte) { checkScanner(t, new(Scanner), in) })
}

func FuzzMeta(f *testing.F) {
	fuzzWith(f, func(t *testing.T, in []byte) { checkMeta(t, in) })
}
