package gate

import (
	"bytes"
	"context"
	"time"

	"wiltkey-relay/proto"
)

// PuzzleMode says when a token takes a puzzle as well as work. The zero value is as PuzzleOff.
type PuzzleMode string

// The modes, as the setting spells them.
const (
	PuzzleOff      PuzzleMode = "off"
	PuzzleAdaptive PuzzleMode = "adaptive" // after an address's first token of the day
	PuzzleAlways   PuzzleMode = "always"
)

func (m PuzzleMode) due(issuedToday int64) bool {
	return m == PuzzleAlways || m == PuzzleAdaptive && issuedToday > 0
}

const (
	puzzleRandomSize  = 16
	strikesToCooldown = 3
	strikeWindow      = time.Hour
	cooldown          = 30 * time.Minute
)

type puzzle struct {
	id     []byte
	answer int64
}

func (l *Login) setPuzzle(ctx context.Context) Outcome {
	if l.coolingDown(ctx) {
		return refuse(PuzzleCooldown)
	}
	if !l.enrolment.solvesPuzzles {
		return refuse(PuzzleUnsupported)
	}
	id, seed := randomHex(puzzleRandomSize), randomHex(puzzleRandomSize)
	l.expects, l.enrolment.puzzle = proto.AuthChallengeSolution, puzzle{id, proto.PuzzleAnswer(seed)}
	return Outcome{Reply: proto.AppendPuzzle(newReply(), id, seed), Wait: proto.PuzzleTTL}
}

func (l *Login) checkSolution(ctx context.Context, solution *proto.Message) Outcome {
	if l.coolingDown(ctx) { // or puzzles fetched ahead could all be guessed at
		return refuse(PuzzleCooldown)
	}
	e := l.enrolment
	if solution.Answer == (proto.Number{Value: e.puzzle.answer, Given: true}) && bytes.EqualFold(solution.ChallengeID, e.puzzle.id) {
		return l.issue(ctx, true)
	}
	counter, ctx := l.gate.options.Counter, context.WithoutCancel(ctx)
	if strikes, _ := counter.Add(ctx, e.address.Key("strike"), 1, strikeWindow); strikes >= strikesToCooldown {
		counter.Set(ctx, e.address.Key("cooldown"), 1, cooldown)
	}
	return refuse(PuzzleFailed)
}

func (l *Login) coolingDown(ctx context.Context) bool {
	_, left := l.gate.options.Counter.Get(ctx, l.enrolment.address.Key("cooldown"))
	return left > 0
}
