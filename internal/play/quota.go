package play

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"wiltkey-relay/internal/google"
)

const (
	quotaWindow = time.Hour
	// maxCalls bounds the calls under way to one API, each of which holds a REST connection.
	maxCalls = 64
	// callTime bounds a call with its retries, since a phone is waiting.
	callTime = 20 * time.Second
)

// LimitError refuses a caller who has had their share of the calls to Google.
type LimitError struct{ RetryAfter time.Duration }

func (*LimitError) Error() string { return "too many checks with Google have been asked for" }

// quota is how many calls to one API all nodes together may make in a window. strangers is the
// part of total that is open to identities which never enrolled.
type quota struct {
	name                                  string
	perUser, perAddress, strangers, total int64

	underWay atomic.Int32
}

// ask runs call if the quota allows. An error of Google's that is no verdict becomes ErrUnchecked.
func (p *Play) ask(ctx context.Context, q *quota, who Caller, call func(context.Context) error) error {
	defer q.underWay.Add(-1)
	if q.underWay.Add(1) > maxCalls {
		return ErrUnchecked
	}
	if err := p.charge(ctx, q, who); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	err := call(ctx)
	if errors.Is(err, google.ErrUnavailable) {
		p.warn("a check with Google failed", "api", q.name, "error", err)
		return ErrUnchecked
	}
	return err
}

// charge goes from the narrowest share to the widest, so that a refused caller uses up nothing that
// others need. The shared counts are kinds of their own, which no flood of keys displaces.
func (p *Play) charge(ctx context.Context, q *quota, who Caller) error {
	over := func(key string, limit int64) (bool, time.Duration) {
		count, left := p.opts.Counter.Add(ctx, key, 1, quotaWindow)
		return count > limit, left
	}
	if over, left := over(q.name+"-user:"+who.ID.String(), q.perUser); over {
		return &LimitError{left}
	}
	if over, left := over(who.Address.Key(q.name+"-address"), q.perAddress); over {
		return &LimitError{left}
	}
	if !who.Enrolled {
		if over, _ := over(q.name+"-shared:strangers", q.strangers); over {
			return ErrUnchecked
		}
	}
	if over, _ := over(q.name+"-shared:all", q.total); over {
		p.warn("this hour's checks with Google are used up", "api", q.name, "limit", q.total)
		return ErrUnchecked
	}
	return nil
}
