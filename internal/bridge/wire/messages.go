package wire

import (
	"math"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// The most items in one message.
const (
	MaxLetters = 8192
	MaxClaims  = 2048
	MaxTags    = 1024
	MaxTyping  = 256
	MaxNotes   = 4096
)

// MaxEnvelope is the longest spelling of an envelope that is no file.
const MaxEnvelope = 6 * proto.MinFile

// small is a message of a few fields.
type small struct{}

func (small) limit() int { return 64 }

// medium is a short list.
type medium struct{}

func (medium) limit() int { return 64 << 10 }

// large is a list of items of a few fields.
type large struct{}

func (large) limit() int { return 1 << 20 }

// Purpose is what a stream is for.
type Purpose uint8

// The values are part of the format.
const (
	ForMail Purpose = iota + 1
	ForFile
	ForClaims
	ForNews
	ForHandover
	ForTyping
)

// Opening is the first message on every stream.
type Opening struct {
	small
	Purpose Purpose
}

func (m *Opening) code(c *coder) { number(c, &m.Purpose, math.MaxUint8) }

// Number is a message that is one time, version or size.
type Number struct {
	small
	Value int64
}

func (m *Number) code(c *coder) { c.time(&m.Value) }

// Signal is a message that says only that a point has been reached.
type Signal struct{ small }

func (*Signal) code(*coder) {}

// Claim says that a user's latest login was at the relay that makes it.
type Claim struct {
	Tag          store.Tag
	Version      int64
	Stamp        int64 // Unix milliseconds
	BlockedUntil int64
}

// Claims is a page of claims, by ascending Version.
type Claims struct {
	large
	// Latest is the last version that the relay has given.
	Latest int64
	Claims []Claim
}

func (m *Claims) code(c *coder) {
	c.time(&m.Latest)
	list(c, &m.Claims, MaxClaims, func(claim *Claim, c *coder) {
		c.fixed(claim.Tag[:])
		c.time(&claim.Version)
		c.time(&claim.Stamp)
		c.time(&claim.BlockedUntil)
	})
}

// Handover asks for the waiting mail of users who have just logged in.
type Handover struct {
	medium
	Tags []store.Tag
}

func (m *Handover) code(c *coder) {
	list(c, &m.Tags, MaxTags, func(tag *store.Tag, c *coder) { c.fixed(tag[:]) })
}

// Letter is one piece of mail. Seq and Expires are by the sending relay's clock.
type Letter struct {
	Recipient, Sender proto.ID
	Seq               store.Seq
	Expires           int64
	// Hops counts the links that it has crossed, this one included.
	Hops        uint8
	Kind        store.Kind
	ContentType []byte
	Envelope    proto.Text
	// Body is the receiving relay's name for a file, and Size its length.
	Body store.BodyID
	Size int64
}

// IsFile tells whether a letter of this kind is a claim on a file.
func IsFile(kind store.Kind) bool { return kind == store.Offer || kind == store.Inline }

// Weight is the most that the letter takes in a Batch.
func (l *Letter) Weight() int { return 128 + len(l.ContentType) + len(l.Envelope) }

// code leaves the limits of the fields to the receiver, for whom one bad letter must not end a stream.
func (l *Letter) code(c *coder) {
	c.fixed(l.Recipient[:])
	c.fixed(l.Sender[:])
	number(c, &l.Seq, math.MaxInt64)
	c.time(&l.Expires)
	number(c, &l.Hops, math.MaxUint8)
	number(c, &l.Kind, math.MaxUint8)
	text(c, &l.ContentType, MaxEnvelope)
	text(c, &l.Envelope, MaxEnvelope)
	if IsFile(l.Kind) {
		c.fixed(l.Body[:])
		c.time(&l.Size)
	}
}

// Batch is mail, in order for each recipient. It also says that the last one's Receipt is spent.
type Batch struct{ Letters []Letter }

func (*Batch) limit() int      { return 6 << 20 }
func (m *Batch) code(c *coder) { list(c, &m.Letters, MaxLetters, (*Letter).code) }

// Verdict is what has become of a letter.
type Verdict uint8

// The values are part of the format.
const (
	Stored   Verdict = iota
	Later            // offer it again, and hold back what its sender has written behind it
	Refused          // for good
	Stranger         // the recipient has neither a known home nor a device at the relay
	NoBody           // send the file again
)

// Verdicts answers a Batch, letter for letter.
type Verdicts struct {
	large
	Verdicts []Verdict
}

func (m *Verdicts) code(c *coder) {
	list(c, &m.Verdicts, MaxLetters, func(v *Verdict, c *coder) { number(c, v, NoBody) })
}

// Entry names a letter by its sequence at the sending relay, and by the one that it got.
type Entry struct {
	Recipient proto.ID
	Sent, Got store.Seq
	Nuke      bool
}

// Receipt lists the letters of the last batch that were stored.
type Receipt struct {
	large
	Entries []Entry
}

func (m *Receipt) code(c *coder) {
	list(c, &m.Entries, MaxLetters, func(e *Entry, c *coder) {
		c.fixed(e.Recipient[:])
		number(c, &e.Sent, math.MaxInt64)
		number(c, &e.Got, math.MaxInt64)
		c.flag(&e.Nuke)
	})
}

// Body names a file that has been stored.
type Body struct {
	small
	ID store.BodyID
}

func (m *Body) code(c *coder) { c.fixed(m.ID[:]) }

// Status is one typing status.
type Status struct {
	From, To proto.ID
	Text     []byte
}

func (s *Status) code(c *coder) {
	c.fixed(s.From[:])
	c.fixed(s.To[:])
	text(c, &s.Text, proto.MaxLabel)
}

// Typing is the statuses of one moment.
type Typing struct {
	medium
	Statuses []Status
}

func (m *Typing) code(c *coder) { list(c, &m.Statuses, MaxTyping, (*Status).code) }

// Notes go between the nodes of one relay, and never over a link. Any field may be empty.
type Notes struct {
	large
	// From is the node that writes.
	From int64
	// Waiting have had mail stored, and Claimed have a new home.
	Waiting []proto.ID
	Claimed Handover
	Typing  Typing
	// News tells that the relay's own claims have changed, and Lost that notes have not been sent.
	News, Lost bool
	// Errand is a number under which ErrandNode, which sends to ErrandPeer, is asked to have Wanted
	// handed over, or to wait for the mail of Senders. Done is one that it has finished.
	Errand, Done int64
	ErrandNode   int64
	ErrandPeer   store.Peer
	Wanted       Handover
	Senders      []proto.ID
}

func (m *Notes) code(c *coder) {
	number(c, &m.From, math.MaxInt64)
	list(c, &m.Waiting, MaxNotes, codeID)
	m.Claimed.code(c)
	m.Typing.code(c)
	c.flag(&m.News)
	c.flag(&m.Lost)
	number(c, &m.ErrandNode, math.MaxInt64)
	number(c, &m.Errand, math.MaxInt64)
	number(c, &m.Done, math.MaxInt64)
	number(c, &m.ErrandPeer, math.MaxInt64)
	m.Wanted.code(c)
	list(c, &m.Senders, MaxTags, codeID)
}

func codeID(id *proto.ID, c *coder) { c.fixed(id[:]) }
