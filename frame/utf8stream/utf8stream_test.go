package utf8stream

import (
	"slices"
	"testing"
	"unicode/utf8"
)

// Every four bytes from the edges of UTF-8's ranges, in pieces of every size.
func TestAgreesWithWholeValidation(t *testing.T) {
	edges := []byte{'a', 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc1, 0xc2, 0xe0, 0xe1, 0xed, 0xf0, 0xf4, 0xf5}
	n := len(edges)
	for i := range n * n * n * n {
		text := []byte{edges[i%n], edges[i/n%n], edges[i/n/n%n], edges[i/n/n/n]}
		for size := 1; size <= len(text); size++ {
			var v Validator
			var sofar []byte
			for piece := range slices.Chunk(text, size) {
				sofar = append(sofar, piece...)
				ok := v.Accept(piece)
				if ok != canBecomeValid(sofar) || ok && v.Complete() != utf8.Valid(sofar) {
					t.Fatalf("%x in pieces of %d: accepted %v, complete %v", sofar, size, ok, v.Complete())
				}
				if !ok {
					break
				}
			}
		}
	}
}

func canBecomeValid(text []byte) bool {
	return slices.ContainsFunc([]string{"", "\x80", "\x80\x80", "\xa0\x80", "\x80\x80\x80", "\x90\x80\x80"}, func(rest string) bool {
		return utf8.ValidString(string(text) + rest)
	})
}
