package e2e

import (
	"math/rand/v2"
	"testing"
	"time"

	"wiltkey-relay/internal/files/filestest"
)

// A file takes a few milliseconds to cross, so the cuts fall before, in and behind its copy and its letter.
func TestFilesCrossALinkThatIsCutAtAnyMoment(t *testing.T) {
	t.Parallel()
	dice := rand.New(rand.NewPCG(*roamSeed, 0))
	a, b, c := linkedPair(t)
	to := b.resident()
	for i := range *roamEpisodes {
		from, file, links := a.resident(), filestest.Envelope(600<<10+i), a.links()
		from.tell(to.ID, "before")
		to.hear(from.ID, "before")
		from.tell(to.ID, file, "behind")
		time.Sleep(time.Duration(dice.IntN(6000)) * time.Microsecond)
		c.cut()
		c.mend()
		a.awaitLinks(links + 1)

		offer := to.expect("FILE_OFFER")
		to.hear(from.ID, "behind")
		if b.fetch(200, to.downloadPath(offer)) != file {
			t.Fatalf("file %d is not what was sent", i)
		}
		to.acknowledge(offer)
		to.quiet()
	}
	a.awaitEntries("files", 0)
	b.awaitEntries("files", 0)
}
