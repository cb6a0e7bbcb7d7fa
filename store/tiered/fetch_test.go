package tiered

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
	"wiltkey-relay/store"
)

// TestMergeLeavesNoGap cuts two overlapping queues anywhere, and expects a front of their union.
func TestMergeLeavesNoGap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		copies := map[store.Seq]int{}
		front := func(tier string) (page store.Page) {
			queue := rapid.SliceOfDistinct(rapid.Int64Range(1, 30), rapid.ID).Draw(t, tier)
			slices.Sort(queue)
			cut := rapid.IntRange(min(1, len(queue)), len(queue)).Draw(t, "cut")
			for i, seq := range queue {
				if copies[store.Seq(seq)]++; i < cut {
					page.Letters = append(page.Letters, store.Letter{Seq: store.Seq(seq)})
				}
			}
			page.More = cut < len(queue)
			return page
		}
		page, doubled := merge(front("fast"), front("durable"), rapid.IntRange(0, 10_000).Draw(t, "max"))
		union := slices.Sorted(maps.Keys(copies))
		for i, letter := range page.Letters {
			if letter.Seq != union[i] || copies[letter.Seq] == 2 && letter.Seq > doubled {
				t.Fatalf("letter %d is %d in %v, doubled %d", i, letter.Seq, union, doubled)
			}
		}
		if page.More != (len(page.Letters) < len(union)) || page.More && len(page.Letters) == 0 {
			t.Fatalf("%d of %d letters, more: %v", len(page.Letters), len(union), page.More)
		}
	})
}
