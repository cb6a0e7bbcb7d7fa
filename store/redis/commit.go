package redis

import (
	"cmp"
	"context"
	"slices"

	"github.com/redis/rueidis"

	"wiltkey-relay/store"
)

// Takes tells whether Redis can keep a letter: a Message with an envelope of its own.
func Takes(letter *store.Letter) bool {
	return letter.Kind == store.Message && letter.Body == store.BodyID{}
}

// Commit implements store.Mail. A letter that Redis does not take is refused with
// store.ErrUnavailable. So is one whose fate is unknown, which may have been stored.
func (s *Store) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	refusals := s.Put(ctx, letters)
	_, err := s.Remove(ctx, removals)
	return refusals, err
}

// Put is the first half of Commit.
func (s *Store) Put(ctx context.Context, letters []store.Letter) (refusals []error) {
	refusals = slices.Repeat([]error{store.ErrUnavailable}, len(letters))
	if len(letters) > 0 {
		_ = s.call(ctx, func(ctx context.Context, client rueidis.Client) error { // refusals tell of a failure
			return newBatch(letters, refusals, s.clock.Now().Unix(), s.maxStorage()).store(ctx, client)
		})
	}
	return refusals
}

// Remove is the second half of Commit. foundAll[i] tells that Redis had, and has deleted, every
// letter of removals[i]. It is meaningful beside an error too.
func (s *Store) Remove(ctx context.Context, removals []store.Removal) (foundAll []bool, err error) {
	foundAll = make([]bool, len(removals))
	now := decimal(s.clock.Now().Unix())
	var calls []invocation
	var asked []int
	for i, removal := range removals {
		if foundAll[i] = len(removal.Seqs) == 0; foundAll[i] {
			continue
		}
		seqs := removal.Seqs
		if !slices.IsSorted(seqs) {
			seqs = slices.Sorted(slices.Values(seqs))
		}
		asked, calls = append(asked, i), append(calls, invocation{removeScript, queueKeys(removal.Recipient), []string{now, packSeqs(seqs)}})
	}
	if len(calls) == 0 {
		return foundAll, nil
	}
	err = s.call(ctx, func(ctx context.Context, client rueidis.Client) (failure error) {
		refunds := newBooks()
		for i, result := range evaluate(ctx, client, calls...) {
			headers, err := result.AsBytes()
			failure = cmp.Or(failure, err)
			foundAll[asked[i]] = len(headers) == headerSize*len(removals[asked[i]].Seqs)
			for packed := range slices.Chunk(headers, headerSize) {
				h := decodeHeader(packed)
				refunds.bookRelay(refund, &h)
				refunds.bookPayer(refund, &h)
			}
		}
		_ = refunds.apply(ctx, client, now) // the letters are gone, and a lost refund lapses by itself
		return failure
	})
	return foundAll, err
}
