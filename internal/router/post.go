package router

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"wiltkey-relay/frame"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Post is one message, framed as its recipients will get it and shared between them. Its maker
// gives it up with one call of Send, Broadcast or Release.
type Post struct {
	// sharers counts the references beyond the first, so that mail for one costs no atomic write.
	sharers atomic.Int32
	// toldSender keeps a broadcast that fails for everyone to one ERROR.
	toldSender atomic.Bool

	from     *Sender // nil for mail that comes from the store
	accepted int64   // Unix microseconds
	frame    []byte  // empty for a file, which is always framed from the store

	contentType []byte
	envelope    proto.Text
	size        int64
	kind        store.Kind
	body        store.BodyID
	broadcast   bool
	durable     bool
	origin      Origin

	memory []byte // holds frame, contentType and envelope
}

var postPools [loop.SizeClasses]sync.Pool

// fieldRoom is more than the keys, ids and numbers of any frame that a Post holds.
const fieldRoom = 200

// borrowPost returns a blank post with room for n bytes.
func borrowPost(n int) *Post {
	class, capacity := loop.SizeClass(n)
	p, _ := postPools[class].Get().(*Post)
	if p == nil {
		p = &Post{memory: make([]byte, capacity)}
	}
	return p
}

// Release drops one reference.
func (p *Post) Release() {
	if p.sharers.Load() == 0 || p.sharers.Add(-1) < 0 {
		class, _ := loop.SizeClass(len(p.memory))
		*p = Post{memory: p.memory}
		postPools[class].Put(p)
	}
}

// share adds references.
func (p *Post) share(references int) { p.sharers.Add(int32(references)) }

// NewMessage copies an envelope, whose decoded length is size, into a post.
func NewMessage(from *Sender, contentType []byte, envelope proto.Text, size int64, now time.Time) *Post {
	p := framedMessage(from.ID, contentType, envelope)
	p.from, p.size, p.accepted = from, size, now.UnixMicro()
	return p
}

func framedMessage(sender proto.ID, contentType []byte, envelope proto.Text) *Post {
	p := borrowPost(fieldRoom + 7*len(contentType) + len(envelope))
	p.contentType = p.keep(0, contentType)
	start := len(contentType) + frame.MaxHeader
	text := proto.AppendNewMessageHead(p.memory[start:start], sender, contentType, "")
	head := len(text)
	text = append(append(text, envelope...), proto.NewMessageTail...)
	p.envelope = text[head : head+len(envelope)]
	p.wrap(start, len(text))
	return p
}

// keep copies text into the post's memory.
func (p *Post) keep(offset int, text []byte) []byte { return append(p.memory[offset:offset], text...) }

// wrap puts a frame header in front of the text at start.
func (p *Post) wrap(start, length int) {
	first := start - frame.HeaderLen(length)
	frame.AppendTextHeader(p.memory[first:first], length)
	p.frame = p.memory[first : start+length]
}

// NewNuke is NewMessage for a nuke, which blocks its recipient once it is stored.
func NewNuke(from *Sender, envelope proto.Text, size int64, now time.Time) *Post {
	p := NewMessage(from, []byte("nuke"), envelope, size, now)
	p.kind = store.Nuke
	return p.Durable()
}

// NewFile makes a post that gives each recipient a claim on a reserved body. kind is store.Offer,
// with its meta, or store.Inline.
func NewFile(from *Sender, contentType []byte, kind store.Kind, body store.BodyID, size int64, meta proto.Text, now time.Time) *Post {
	p := borrowPost(len(contentType) + len(meta))
	p.contentType = p.keep(0, contentType)
	p.envelope = p.keep(len(contentType), meta)
	p.from, p.kind, p.body, p.size, p.accepted = from, kind, body, size, now.UnixMicro()
	return p.Durable()
}

// Durable has the post stored before it counts as taken, even if its recipient is online.
func (p *Post) Durable() *Post {
	p.durable = true
	return p
}

// Origin is what a message brings along from another relay. Its zero fields are set afresh.
type Origin struct {
	Seq     store.Seq
	Expires int64
	Hops    uint8
}

// From marks a post for one recipient as carried from another relay.
func (p *Post) From(origin Origin) *Post {
	p.origin = origin
	return p
}

// carried tells that a post comes from another relay. It may be older than a block, so the bridge
// has screened it.
func (p *Post) carried() bool { return p.origin.Hops > 0 }

func framedTyping(sender proto.ID, status []byte) *Post {
	p := borrowPost(fieldRoom + 6*len(status))
	p.wrap(frame.MaxHeader, len(proto.AppendPeerTyping(p.memory[frame.MaxHeader:frame.MaxHeader], sender, status)))
	return p
}

func framedLetter(l *store.Letter) *Post {
	if l.Kind != store.Offer {
		return framedMessage(l.Sender, l.ContentType, l.Envelope)
	}
	p := borrowPost(fieldRoom + l.Weight())
	p.wrap(frame.MaxHeader, len(AppendOffer(p.memory[frame.MaxHeader:frame.MaxHeader], l)))
	return p
}

// AppendOffer appends the FILE_OFFER of a claim.
func AppendOffer(dst []byte, l *store.Letter) []byte {
	return proto.AppendFileOffer(dst, l.MessageID.String(), l.Sender, l.ContentType, l.Size, l.Expires, l.Envelope)
}

// letter is the post as the store keeps it for one recipient. It borrows the post's memory.
func (p *Post) letter(recipient proto.ID, seq store.Seq) store.Letter {
	l := store.Letter{
		Recipient: recipient, Sender: p.from.ID, Payer: p.from.Payer, Seq: seq, Hops: p.origin.Hops,
		Kind: p.kind, ContentType: p.contentType, Envelope: p.envelope, Size: p.size, Body: p.body,
	}
	if p.kind == store.Offer || p.kind == store.Inline {
		l.MessageID = uuid.New()
	}
	return l
}
