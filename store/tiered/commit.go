package tiered

import (
	"context"
	"errors"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
)

// Commit implements store.Mail. It leaves SQL alone if Redis takes all letters and has all that is
// to be removed.
func (m *Mail) Commit(ctx context.Context, letters []store.Letter, removals []store.Removal) ([]error, error) {
	refusals := m.putFast(ctx, letters)
	var left []int
	for i, refusal := range refusals {
		if letter := &letters[i]; errors.Is(refusal, store.ErrUnavailable) {
			left = append(left, i)
			if redis.Takes(letter) {
				m.inDurable.add(letter.Recipient, letter.Seq)
			}
		}
	}

	foundAll, fastErr := m.fast.Remove(ctx, removals)
	var durableRemovals []store.Removal
	fastMatters := m.fast.Healthy()
	for i, removal := range removals {
		if !foundAll[i] || m.inDurable.mayHoldAny(removal) {
			durableRemovals = append(durableRemovals, removal)
		}
		fastMatters = fastMatters || fastErr != nil && !foundAll[i] && m.inFast.mayHoldAny(removal)
	}
	if !fastMatters {
		fastErr = nil // mail that came and went during an outage must not wait for its end
	}
	if len(left)+len(durableRemovals) == 0 {
		return refusals, fastErr
	}

	durableRefusals, err := m.durable.Commit(ctx, pick(letters, left), durableRemovals)
	for i, refusal := range durableRefusals {
		refusals[left[i]] = refusal
	}
	return refusals, errors.Join(fastErr, err)
}

// putFast offers Redis its letters. Those that are left for SQL get store.ErrUnavailable.
func (m *Mail) putFast(ctx context.Context, letters []store.Letter) []error {
	refusals := slices.Repeat([]error{store.ErrUnavailable}, len(letters))
	if !m.usingFast() {
		return refusals
	}
	// Redis is written first. What follows a letter for SQL must go there too, or a reader could
	// see it without that letter.
	diverted, divert := make(map[proto.ID]bool), m.durable.Healthy()
	chosen := make([]int, 0, len(letters))
	for i := range letters {
		if letter := &letters[i]; !redis.Takes(letter) {
			diverted[letter.Recipient] = divert
		} else if !diverted[letter.Recipient] {
			chosen = append(chosen, i)
			m.inFast.add(letter.Recipient, letter.Seq)
		}
	}
	for i, refusal := range m.fast.Put(ctx, pick(letters, chosen)) {
		refusals[chosen[i]] = refusal
	}
	return refusals
}

// pick returns the elements at the given indices, which ascend.
func pick[T any](all []T, indices []int) []T {
	if len(indices) == len(all) {
		return all
	}
	picked := make([]T, len(indices))
	for i, index := range indices {
		picked[i] = all[index]
	}
	return picked
}
