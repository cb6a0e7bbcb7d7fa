package session

import (
	"wiltkey-relay/frame"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/loop"
	"wiltkey-relay/proto"
)

// maxBacklog is how much output may wait for a peer before the relay stops reading its requests.
// It leaves room for a full window of mail.
const maxBacklog = 512 << 10

// maxReplies is the same for replies that wait behind a long frame.
const maxReplies = 256 << 10

// queue sends bytes with the round's write.
func (s *session) queue(frames []byte) {
	if s.phase < parting {
		s.replies = s.conn.Budget().Append(s.replies, frames)
		s.conn.Poke()
	}
}

// reply sends a JSON text.
func (s *session) reply(text []byte) {
	var header [frame.MaxHeader]byte
	s.queue(frame.AppendTextHeader(header[:0], len(text)))
	s.queue(text)
}

func (s *session) replyError(reason error) { s.reply(proto.AppendError(nil, reason.Error())) }

func (s *session) reportRefusals() {
	for _, reason := range s.sender.Refusals() {
		s.replyError(reason)
	}
}

// Fill implements loop.Handler.
func (s *session) Fill(out []byte) []byte {
	if s.hold == settling && s.hub.Router.Await(&s.sender) {
		s.resume()
		s.sendReceipt()
	}
	s.reportRefusals()
	if s.transfers != nil {
		out = s.fillLong(out)
	}
	if !s.midFrame() {
		out = s.fillReplies(out)
		if s.phase == chatting {
			out = s.fillMail(out)
		}
	}
	if s.transfers != nil {
		s.continueListing()
	}
	s.watchBacklog(len(out))
	return out
}

func (s *session) fillReplies(out []byte) []byte {
	if s.replies != nil {
		out = append(out, s.replies.Bytes...)
		s.conn.Budget().Return(s.replies)
		s.replies = nil
	}
	return out
}

func (s *session) fillMail(out []byte) []byte {
	now := s.conn.Now()
	out, news := s.socket.Fill(out, router.Moment{
		Monotonic: now, Wall: s.conn.Wall(), Uploading: s.decoder.MidMessage(), Clogged: s.conn.Unsent() > 0,
	})
	if s.mailDue = news.Due; news.Due != 0 {
		s.conn.WakeAt(news.Due)
	}
	if news.Queued > 0 {
		s.flood.Credit(news.Queued)
	}
	if news.Inline {
		s.wantInline()
	}
	if news.Evicted {
		s.end(replaced)
	}
	return out
}

// watchBacklog bounds what a peer that does not read can make the relay hold.
func (s *session) watchBacklog(fresh int) {
	backlog := s.conn.Unsent()
	if backlog+fresh > loop.Allowance {
		s.reviewSoon()
	}
	switch piled := backlog > maxBacklog || s.replies.Len() > maxReplies; {
	case piled && s.hold == running:
		s.pause(draining)
	case !piled && s.hold == draining:
		s.resume()
	}
}
