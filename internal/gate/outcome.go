package gate

import (
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// Verdict is what becomes of a socket after a step.
type Verdict uint8

// In each case the Outcome's Reply is sent first.
const (
	Continue Verdict = iota // wait for the next message
	Admit                   // the user is logged in
	Refuse                  // close
)

// Outcome is the result of one step of a login.
type Outcome struct {
	// Reply is JSON to send, unless it is empty. It belongs to the caller.
	Reply   []byte
	Verdict Verdict
	// Wait, with Continue, is the time allowed for the next message. 0 keeps the running deadline.
	Wait time.Duration
	// User and Standing are set with Admit.
	User     proto.ID
	Standing store.Standing
	Reason   Reason
}

// Reason says why a login ended as it did.
type Reason uint8

// Every Reason is below ReasonCount.
const (
	Pending Reason = iota // with Continue

	TokenAccepted
	TokenRenewed
	TokenIssued

	OutOfTurn
	BadSignature
	StoreDown
	TokenInvalid
	BadWork
	DailyCap
	Banned
	Barred
	EnrolmentClosed
	PuzzleFailed
	PuzzleCooldown
	PuzzleUnsupported
	IssuanceUnavailable

	ReasonCount
)

// A refusal is an AUTH_REJECTED if it has a rejection, and else an ERROR with its message.
var reasons = [ReasonCount]struct {
	name      string
	rejection proto.Rejection
	message   string
}{
	Pending:             {name: "pending"},
	TokenAccepted:       {name: "token_accepted"},
	TokenRenewed:        {name: "token_renewed"},
	TokenIssued:         {name: "token_issued"},
	OutOfTurn:           {name: "out_of_turn", message: "the login does not expect this message now"},
	BadSignature:        {name: "bad_signature", message: "the signature is not this key's, over the challenge and any device token"},
	StoreDown:           {name: "store_down", message: "the device token cannot be checked now; try again"},
	TokenInvalid:        {name: "token_invalid", rejection: proto.RejectTokenInvalid},
	BadWork:             {name: "bad_work", rejection: proto.RejectPowInvalid},
	DailyCap:            {name: "daily_cap", rejection: proto.RejectRateLimited},
	Banned:              {name: "banned", rejection: proto.RejectRateLimited},
	Barred:              {name: "barred", rejection: proto.RejectRateLimited},
	EnrolmentClosed:     {name: "enrolment_closed", rejection: proto.RejectRateLimited},
	PuzzleFailed:        {name: "puzzle_failed", rejection: proto.RejectChallengeFailed},
	PuzzleCooldown:      {name: "puzzle_cooldown", rejection: proto.RejectChallengeCooldown},
	PuzzleUnsupported:   {name: "puzzle_unsupported", rejection: proto.RejectUpgradeRequired},
	IssuanceUnavailable: {name: "issuance_unavailable", rejection: proto.RejectIssuanceUnavailable},
}

// String returns a label for metrics.
func (r Reason) String() string { return reasons[r].name }

// replySize has room for any reply with the usual capabilities, so that each is one allocation.
const replySize = 320

func newReply() []byte { return make([]byte, 0, replySize) }

func refuse(reason Reason) Outcome {
	outcome := Outcome{Verdict: Refuse, Reason: reason}
	if r := reasons[reason]; r.rejection != "" {
		outcome.Reply = proto.AppendAuthRejected(newReply(), r.rejection)
	} else {
		outcome.Reply = proto.AppendError(newReply(), r.message)
	}
	return outcome
}

// admit hands out token, unless it is the zero value.
func (g *Gate) admit(reason Reason, user proto.ID, standing store.Standing, token freshToken) Outcome {
	reply := proto.AppendAuthOK(newReply(), user, g.options.Capabilities, token.text, token.Expires)
	return Outcome{Reply: reply, Verdict: Admit, User: user, Standing: standing, Reason: reason}
}
