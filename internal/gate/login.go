package gate

import (
	"context"
	"encoding/hex"
	"errors"
	"net/netip"
	"sync"

	"wiltkey-relay/proto"
)

const (
	challengeSize = 32
	// maxStrays is how many malformed or unknown messages a login may send. Each takes a worker's turn.
	maxStrays = 16
)

var scanners = sync.Pool{New: func() any { return new(proto.Scanner) }}

// Login is one socket's way through the gate, for one goroutine at a time.
//
//	AUTH with a token ------------------------------------------------> AUTH_OK
//	AUTH without one -> AUTH_TOKEN_ISSUE -> [AUTH_CHALLENGE_SOLUTION] -> AUTH_OK
type Login struct {
	gate      *Gate
	enrolment *enrolment // only after an AUTH without a token
	client    netip.Addr
	challenge [challengeSize]byte
	expects   proto.Type // Unknown once the login has ended
	strays    uint8
}

// AppendChallenge appends the CHALLENGE that opens the login.
func (l *Login) AppendChallenge(dst []byte) []byte {
	var text [2 * challengeSize]byte
	return proto.AppendChallenge(dst, l.appendChallengeHex(text[:0]))
}

func (l *Login) appendChallengeHex(dst []byte) []byte { return hex.AppendEncode(dst, l.challenge[:]) }

// Step takes the client's next message, which is valid UTF-8. It may block, and may rewrite
// message, but keeps none of it. After Admit or Refuse, it refuses everything.
func (l *Login) Step(ctx context.Context, message []byte) Outcome {
	scanner := scanners.Get().(*proto.Scanner)
	msg, err := scanner.Scan(message)
	outcome := l.answer(ctx, msg, err)
	scanners.Put(scanner)
	if outcome.Verdict != Continue {
		l.expects, l.enrolment = proto.Unknown, nil
	}
	return outcome
}

func (l *Login) answer(ctx context.Context, msg *proto.Message, fault error) Outcome {
	switch {
	case l.expects == proto.Unknown:
		return refuse(OutOfTurn)
	case msg == nil || msg.Type == proto.Unknown:
		return l.stray(fault)
	case msg.Type != l.expects:
		return refuse(OutOfTurn)
	case msg.Type == proto.Auth:
		return l.authenticate(ctx, msg, fault)
	case fault != nil:
		return l.stray(fault)
	case msg.Type == proto.AuthTokenIssue:
		return l.checkWork(ctx, msg.Nonce)
	default:
		return l.checkSolution(ctx, msg)
	}
}

// stray answers a malformed message and ignores an unknown one. The deadline runs on.
func (l *Login) stray(fault error) Outcome {
	if l.strays++; l.strays > maxStrays {
		return refuse(OutOfTurn)
	}
	if fault == nil {
		return Outcome{}
	}
	return Outcome{Reply: proto.AppendError(nil, fault.Error())}
}

func (l *Login) authenticate(ctx context.Context, msg *proto.Message, fault error) Outcome {
	if fault != nil {
		outcome := l.fail(ctx, BadSignature)
		outcome.Reply = proto.AppendError(outcome.Reply[:0], fault.Error())
		return outcome
	}
	var signed [2*challengeSize + 2*tokenSize]byte
	user, ok := l.gate.verify(msg, append(l.appendChallengeHex(signed[:0]), msg.DeviceToken...))
	if !ok {
		return l.fail(ctx, BadSignature)
	}

	switch held, err := l.gate.lookUp(ctx, user, msg.DeviceToken); {
	case err == nil:
		return l.gate.welcomeBack(ctx, user, held)
	case errors.Is(err, ErrTokenMissing):
		return l.beginEnrolment(ctx, user, msg)
	case errors.Is(err, ErrTokenInvalid):
		return refuse(TokenInvalid)
	case errors.Is(err, ErrBarred):
		return refuse(Barred)
	default:
		return refuse(StoreDown)
	}
}

// fail refuses for a reason that counts towards a ban.
func (l *Login) fail(ctx context.Context, reason Reason) Outcome {
	o := &l.gate.options
	o.Guard.Fail(ctx, o.Resolver.Hash(l.client))
	return refuse(reason)
}
