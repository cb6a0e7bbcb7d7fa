package gate

import (
	"bytes"
	"context"
	"time"

	"wiltkey-relay/limiter"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	workTimeout = 60 * time.Second
	// maxSwaps bounds the tries to store a token while other logins of the identity store theirs.
	maxSwaps = 8
)

// enrolment is the state of a login that has proved its key and wants a token.
type enrolment struct {
	user          proto.ID
	address       limiter.Address
	pubkey        []byte // as it was sent, which is what the work covers
	solvesPuzzles bool
	puzzle        puzzle
}

// beginEnrolment asks for work, unless it would be in vain.
func (l *Login) beginEnrolment(ctx context.Context, user proto.ID, auth *proto.Message) Outcome {
	o := &l.gate.options
	l.enrolment = &enrolment{
		user: user, address: o.Resolver.Hash(l.client), pubkey: bytes.Clone(auth.Pubkey), solvesPuzzles: auth.SolvesPuzzles,
	}
	if _, _, obstacle := l.eligible(ctx); obstacle != Pending {
		return refuse(obstacle)
	}
	l.expects = proto.AuthTokenIssue
	return Outcome{Reply: proto.AppendTokenChallenge(newReply(), l.appendChallengeHex(nil), o.Difficulty), Wait: workTimeout}
}

// eligible returns the identity's record, and Pending or the reason why it gets no token.
func (l *Login) eligible(ctx context.Context) (device store.Device, standing store.Standing, obstacle Reason) {
	o := &l.gate.options
	if o.Guard.Banned(ctx, l.enrolment.address) > 0 {
		return device, standing, Banned
	}
	device, standing, err := o.Devices.Device(ctx, l.enrolment.user)
	switch {
	case err != nil:
		obstacle = IssuanceUnavailable
	case standing.Access == store.Barred:
		obstacle = Barred
	case o.ClosedEnrolment && isStranger(device, standing):
		obstacle = EnrolmentClosed
	}
	return device, standing, obstacle
}

func isStranger(device store.Device, standing store.Standing) bool {
	return standing.Access == store.Undecided && device == store.Device{}
}

func (l *Login) checkWork(ctx context.Context, nonce proto.Number) Outcome {
	work := proto.NewWork(l.appendChallengeHex(nil), nonce.Value)
	work.Write(l.enrolment.pubkey)
	if !nonce.Given || !proto.WorkDone(work.Sum(nil), l.gate.options.Difficulty) {
		return l.fail(ctx, BadWork)
	}
	return l.issue(ctx, false)
}

// issue gives a token to a client that has done the work, or sets it a puzzle first. A login pays
// only within this call, so one that is abandoned has nothing to give back.
func (l *Login) issue(ctx context.Context, solved bool) Outcome {
	g, e := l.gate, l.enrolment
	for range maxSwaps {
		device, standing, obstacle := l.eligible(ctx)
		if obstacle != Pending {
			return refuse(obstacle)
		}
		now := g.now()
		tally := g.tallyFor(e, now)
		switch tally.charge(ctx, max(device.Current.Expires, device.Previous.Expires) > now, solved) {
		case puzzleDue:
			return l.setPuzzle(ctx)
		case capReached:
			g.warnOfCap()
			return refuse(DailyCap)
		}

		fresh := newToken(now)
		next := store.Device{Current: fresh.Token, Previous: displaced(device.Current, now)}
		swapped, err := g.options.Devices.SwapDevice(ctx, e.user, device.Current.Hash, next)
		if swapped && err == nil {
			return g.admit(TokenIssued, e.user, standing, fresh)
		}
		if tally.refund(ctx); err != nil {
			break
		}
	}
	return refuse(IssuanceUnavailable)
}
