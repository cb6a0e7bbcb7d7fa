package operator

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// maxHolders bounds a census, since senders may invent recipients.
const maxHolders = 100_000

// way is the note on a holder whose mail has not come through a socket here.
type way string

const (
	byREST   way = "  (REST posts from one address)"
	byBridge way = "  (sent over a bridge)"
)

// source is who answers for a letter. Mail from a bridge is paid for by accounts that all of the
// peer's users share, so there it is the sender.
func source(letter *store.Letter) (proto.ID, way) {
	switch {
	case letter.Hops > 0:
		return letter.Sender, byBridge
	case letter.Payer != letter.Sender:
		return letter.Payer, byREST
	}
	return letter.Sender, ""
}

// holder is what one identity, or one address that posts over REST, has in storage.
type holder struct {
	id            proto.ID
	way           way
	sent, waiting store.Usage
	stories       int64
}

func (h *holder) total() int64 { return h.sent.Bytes + h.waiting.Bytes + h.stories }

// census adds up holders. One goroutine uses it.
type census struct {
	holders map[proto.ID]*holder
	bodies  map[store.BodyID]bool
	// thinned tells that small holders were forgotten, so that totals may be too low.
	thinned bool
}

func newCensus() *census {
	return &census{holders: map[proto.ID]*holder{}, bodies: map[store.BodyID]bool{}}
}

func (c *census) holder(id proto.ID) *holder {
	h := c.holders[id]
	if h == nil {
		if len(c.holders) == maxHolders {
			c.thinned = true
			for _, small := range c.ranking()[maxHolders/2:] {
				delete(c.holders, small.id)
			}
		}
		h = &holder{id: id}
		c.holders[id] = h
	}
	return h
}

// add charges the source once for a body that several recipients share, and each of them in full.
func (c *census) add(letters []store.Letter) error {
	for i := range letters {
		letter := &letters[i]
		amount := store.Usage{Messages: 1, Bytes: letter.Size}
		to := c.holder(letter.Recipient)
		to.waiting = to.waiting.Plus(amount)
		if c.bodies[letter.Body] {
			amount.Bytes = 0
		} else if letter.Body != (store.BodyID{}) {
			c.bodies[letter.Body] = true
		}
		id, way := source(letter)
		from := c.holder(id)
		from.sent, from.way = from.sent.Plus(amount), cmp.Or(way, from.way)
	}
	return nil
}

func (c *census) ranking() []*holder {
	return slices.SortedFunc(maps.Values(c.holders), func(a, b *holder) int {
		return cmp.Or(cmp.Compare(b.total(), a.total()), cmp.Compare(b.sent.Bytes, a.sent.Bytes), bytes.Compare(a.id[:], b.id[:]))
	})
}

func (o *Operator) top(ctx context.Context, count int, out io.Writer) error {
	c := newCensus()
	for _, tier := range o.tiers() {
		if err := tier.Walk(ctx, c.add); err != nil {
			return err
		}
	}
	if err := o.State.DB.WalkAuthors(ctx, func(author proto.ID, bytes int64) { c.holder(author).stories = bytes }); err != nil {
		return err
	}
	ranking := c.ranking()
	if len(ranking) == 0 {
		fmt.Fprintln(out, "nothing is stored")
		return nil
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	amount := func(u store.Usage) string { return fmt.Sprintf("%s in %d", size(u.Bytes), u.Messages) }
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tTOTAL\tSENT\tWAITING FOR IT\tSTORIES")
	for _, h := range ranking[:min(count, len(ranking))] {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s%s\n", h.id, size(h.total()), amount(h.sent), amount(h.waiting), size(h.stories), h.way)
	}
	if c.thinned {
		fmt.Fprintf(table, "Over %d identities hold something, so these totals may be too low.\n", maxHolders)
	}
	return table.Flush()
}
