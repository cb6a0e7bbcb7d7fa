package files

import (
	"bufio"
	"bytes"
	"io"

	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
)

// Upload is one message that is scanned as it arrives, with its body decoded to disk. It serves
// one goroutine at a time: Write, End, then Send or Keep, and always Close. All of them block.
type Upload struct {
	files *Files
	plus  bool
	// inMemory tells that the body goes straight to text, and never to the spool.
	inMemory bool

	scanner  *proto.Scanner // nil once it has been given up
	kind     proto.Type     // as far as the scanner had got by then
	meta     *proto.Meta    // nil until the body is a file
	gatherer *bufio.Writer  // only within scan
	spool    spool
	share    share
	size     int64 // of the body so far, kept or not
	refusal  error

	charged int          // to the budget, for scanner and meta
	lent    int64        // of maxLent
	text    *loop.Buffer // a body that is no file; unless inMemory, from End on
}

// Begin starts a WebSocket message, and does not block. plus tells whether its sender has Plus.
func (f *Files) Begin(payer proto.ID, plus bool) *Upload {
	u := f.newUpload(payer, plus)
	u.scanner.Begin((*bodySink)(u))
	return u
}

func (f *Files) newUpload(payer proto.ID, plus bool) *Upload {
	return &Upload{files: f, plus: plus, scanner: new(proto.Scanner), spool: spool{files: f}, share: share{payer: payer}}
}

// Write takes the next piece of JSON text, and never fails: a refusal frees the spool at once, and
// comes from End. The scan goes on, because the type may be last and may make the body harmless.
func (u *Upload) Write(chunk []byte) (int, error) {
	if u.scanner == nil {
		return len(chunk), nil
	}
	u.refuse(u.files.room.resume(&u.share))
	if err := u.scan(chunk); err != nil {
		u.giveUp(err)
		return len(chunk), nil
	}
	u.refuseOnDiskError(u.spool.rest())
	if u.recharge(); u.charged > 0 && u.files.opts.Budget.Overdrawn() {
		u.giveUp(ErrBusy)
	}
	u.files.room.park(&u.share, u.spool.path)
	return len(chunk), nil
}

func (u *Upload) sizeRefusal() error {
	switch {
	case u.size > proto.MaxFile:
		return ErrTooBig
	case u.size >= proto.MinPlusFile && !u.plus:
		return ErrNeedsPlus
	}
	return nil
}

// End finishes the message, with the results of proto.Scanner.End, which last until Close. A body
// under proto.MinFile is in the message's Body.
func (u *Upload) End() (*proto.Message, error) {
	m, err := u.end()
	if err != nil {
		u.refuse(err)
		u.files.refused.Add(1)
	}
	return m, err
}

func (u *Upload) end() (*proto.Message, error) {
	if u.scanner == nil {
		return &proto.Message{Type: u.kind}, u.refusal
	}
	u.refuse(u.files.room.resume(&u.share))
	m, err := u.scanner.End()
	u.refuseOnDiskError(u.spool.rest())
	switch {
	case err != nil, m.Type == proto.Unknown:
		return m, err
	case u.sizeRefusal() != nil:
		return m, u.sizeRefusal()
	case u.refusal != nil, u.size >= proto.MinFile:
		return m, u.refusal
	case u.inMemory:
		m.Body = u.text.Bytes
		return m, nil
	case u.share.isPost && u.size > loop.Allowance && u.files.opts.Budget.Overdrawn():
		return m, ErrBusy // nothing else bounds how many posts end at once
	}
	budget := u.files.opts.Budget
	u.text = budget.Borrow(int(u.size))
	var escaped []byte
	err = u.spool.replay(func(piece []byte) {
		escaped = proto.AppendText(escaped[:0], piece)
		u.text = budget.Append(u.text, escaped)
	})
	m.Body = u.text.Bytes
	return m, u.files.explain("reading an upload", err)
}

// Open reads the decoded body of a message that has ended well, until Send or Keep.
func (u *Upload) Open() (io.ReadCloser, error) {
	if u.inMemory {
		return io.NopCloser(bytes.NewReader(proto.Text(u.text.Bytes).AppendDecoded(nil))), nil
	}
	body, err := u.spool.open()
	return body, u.files.explain("reading an upload", err)
}

// Close frees everything. It may be called more than once.
func (u *Upload) Close() {
	u.giveUp(io.ErrClosedPipe)
	u.files.opts.Budget.Return(u.text)
	u.files.lent.Add(-u.lent)
	u.text, u.lent = nil, 0
}

func (u *Upload) refuseOnDiskError(err error) { u.refuse(u.files.explain("spooling an upload", err)) }

// refuse drops the body, unless reason is nil.
func (u *Upload) refuse(reason error) {
	if reason != nil {
		u.refusal, u.meta = reason, nil
		u.spool.discard()
		u.files.room.leave(&u.share)
	}
}

// giveUp drops the scanner too.
func (u *Upload) giveUp(reason error) {
	if u.scanner != nil {
		u.kind, u.scanner = u.scanner.Type(), nil
	}
	u.refuse(reason)
	u.recharge()
}

// recharge counts what scanner and meta retain, unless it is within a socket's fixed cost.
func (u *Upload) recharge() {
	retained := 0
	if u.scanner != nil {
		retained += u.scanner.Retained()
	}
	if u.meta != nil {
		retained += u.meta.Retained()
	}
	if retained <= loop.Allowance {
		retained = 0
	}
	u.files.opts.Budget.Charge(retained - u.charged)
	u.charged = retained
}
