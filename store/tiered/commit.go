package tiered

import (
	"context"
	"errors"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
	"wiltkey-relay/store/redis"
)

// Commit implements store.Mail. It writes nothing to SQL if Redis takes all letters and has all that is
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

	durableRefusals, err := m.durable.Commit(ctx, m.besideFast(ctx, pick(letters, left)), durableRemovals)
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
	for i, refusal := range m.fast.Put(ctx, beside(ctx, m.durable, pick(letters, chosen))) {
		refusals[chosen[i]] = refusal
	}
	return refusals
}

// besideFast spares Redis the question while it is empty and gets no mail.
func (m *Mail) besideFast(ctx context.Context, letters []store.Letter) []store.Letter {
	if last := m.sample.Load(); last.short && last.waiting.Messages == 0 {
		return letters
	}
	return beside(ctx, m.fast, letters)
}

// beside returns letters that know what waits beside them in the other tier. One that cannot be
// reached counts as empty, so that its outage refuses no mail.
func beside(ctx context.Context, other store.Tier, letters []store.Letter) []store.Letter {
	if !other.Healthy() || !slices.ContainsFunc(letters, func(l store.Letter) bool { return !l.Forced && l.Kind != store.Nuke }) {
		return letters
	}
	waiting, _ := other.Beside(ctx, letters)
	if !slices.ContainsFunc(waiting, func(w store.Waiting) bool { return w != store.Waiting{} }) {
		return letters
	}
	letters = slices.Clone(letters)
	for i := range letters {
		letters[i].Elsewhere = &waiting[i]
	}
	return letters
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
