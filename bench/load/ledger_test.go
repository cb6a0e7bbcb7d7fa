package load

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

func TestLedgerPassesOnlyExactDelivery(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ledger Ledger
		flow := ledger.Open(1, []uint32{2, 3})
		var sent []uint32
		for range rapid.IntRange(0, 3).Draw(t, "count") {
			sent = append(sent, ledger.Send(flow))
		}
		arrived := rapid.OneOf(rapid.Permutation(sent), rapid.SliceOfN(rapid.Uint32Range(0, 3), 0, 4)).Draw(t, "arrived")
		passed := true
		for recipient, numbers := range map[uint32][]uint32{2: sent, 3: arrived} {
			for _, number := range numbers {
				passed = ledger.Deliver(1, recipient, number) == nil && passed
			}
		}
		if passed = passed && ledger.Missing() == 0; passed != slices.Equal(sent, arrived) {
			t.Fatalf("sent %v, arrived %v, passed %v", sent, arrived, passed)
		}
		if ledger.Deliver(1, 4, 0) == nil {
			t.Fatal("a delivery to a stranger passed")
		}
	})
}
