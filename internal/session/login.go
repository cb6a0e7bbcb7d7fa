package session

import (
	"context"
	"math/rand/v2"
	"slices"

	"wiltkey-relay/internal/gate"
)

func (s *session) stepLogin(text []byte) {
	if s.phase != loggingIn {
		return
	}
	login, text := s.login, slices.Clone(text)
	s.await(s.hub.logins, func(ctx context.Context) func() {
		outcome := login.Step(ctx, text)
		return func() { s.onOutcome(&outcome) }
	})
}

func (s *session) onOutcome(outcome *gate.Outcome) {
	if s.phase != loggingIn {
		return
	}
	if len(outcome.Reply) > 0 {
		s.reply(outcome.Reply)
	}
	switch outcome.Verdict {
	case gate.Continue:
		if outcome.Wait > 0 {
			s.allow(outcome.Wait)
		} else {
			s.conn.WakeAt(s.deadline)
		}
	case gate.Refuse:
		s.hub.countLogin(outcome.Reason.String())
		s.end(refused)
	case gate.Admit:
		s.hub.countLogin("admitted")
		s.phase, s.login, s.deadline = chatting, nil, 0
		s.jitter = uint8(rand.Uint32())
		s.sender.ID, s.sender.Payer, s.sender.Outbox = outcome.User, outcome.User, s.conn
		s.socket = s.hub.Router.Join(outcome.User, outcome.Standing, line{s.conn})
		if s.hub.Router.Detain(&s.sender) {
			s.settle()
		}
		s.Alarm()
	}
}
