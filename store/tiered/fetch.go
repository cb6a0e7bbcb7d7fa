package tiered

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"wiltkey-relay/store"
)

// maxRereads bounds the attempts to read both tiers of a queue that keeps changing.
const maxRereads = 3

// Fetch implements store.Mail. It fails only if neither tier can be read.
func (m *Mail) Fetch(ctx context.Context, queries []store.Query) ([]store.Page, error) {
	fast, fastErr := read(ctx, m.fast, queries)
	durable, err := read(ctx, m.durable, queries)
	if fastErr != nil && err != nil {
		return nil, errors.Join(fastErr, err)
	}
	m.reread(ctx, queries, fast, durable)
	for i, query := range queries {
		if n := len(fast[i].Letters); n > 0 {
			m.inFast.add(query.Recipient, fast[i].Letters[n-1].Seq)
		}
		var doubled store.Seq
		if fast[i], doubled = merge(fast[i], durable[i], query.MaxBytes); doubled > 0 {
			m.inDurable.add(query.Recipient, doubled)
		}
	}
	return fast, nil
}

// read returns empty Partial pages beside an error.
func read(ctx context.Context, tier store.Mail, queries []store.Query) ([]store.Page, error) {
	if len(queries) == 0 {
		return nil, nil
	}
	pages, err := tier.Fetch(ctx, queries)
	if err != nil {
		pages = slices.Repeat([]store.Page{{Partial: true}}, len(queries))
	}
	return pages, err
}

// reread closes the gap between the two reads. A letter may have reached Redis after Redis was
// read, and its successor SQL before SQL was. So wherever SQL had mail Redis is read again, and if
// that shows such a letter, SQL too.
func (m *Mail) reread(ctx context.Context, queries []store.Query, fast, durable []store.Page) {
	var unsure []int
	for i := range queries {
		if len(durable[i].Letters) > 0 && !fast[i].Partial {
			unsure = append(unsure, i)
		}
	}
	for range maxRereads {
		again, _ := read(ctx, m.fast, pick(queries, unsure)) // Partial tells of a failure
		var changed []int
		for j, i := range unsure {
			if again[j].Partial {
				fast[i].Partial = true
			} else if overtaken(again[j].Letters, fast[i].Letters, durable[i].Letters) {
				fast[i], changed = again[j], append(changed, i)
			}
		}
		unsure = changed
		again, _ = read(ctx, m.durable, pick(queries, unsure))
		for j, i := range unsure {
			durable[i] = again[j]
		}
	}
	for _, i := range unsure {
		fast[i].Partial = true
	}
}

// overtaken tells whether Redis has gained a letter that belongs before one from SQL.
func overtaken(fastNow, fastBefore, durable []store.Letter) bool {
	return len(durable) > 0 && slices.ContainsFunc(fastNow, func(letter store.Letter) bool {
		_, had := slices.BinarySearchFunc(fastBefore, letter.Seq, func(l store.Letter, seq store.Seq) int { return cmp.Compare(l.Seq, seq) })
		return !had && letter.Seq < durable[len(durable)-1].Seq
	})
}

// merge interleaves two pages, as far as both reach. doubled is the last letter that was on both.
func merge(fast, durable store.Page, maxBytes int) (page store.Page, doubled store.Seq) {
	page = store.Page{More: fast.More || durable.More, HasInline: durable.HasInline, Partial: fast.Partial || durable.Partial}
	a, b := fast.Letters, durable.Letters
	if len(a) == 0 {
		page.Letters = b
		return page, 0
	}
	if len(b) == 0 {
		page.Letters = a
		return page, 0
	}
	page.Letters = make([]store.Letter, 0, len(a)+len(b))
	// Behind the end of a page that has More, that tier's letters are unknown.
	for len(a)+len(b) > 0 && (len(a) > 0 || !fast.More) && (len(b) > 0 || !durable.More) {
		var next store.Letter
		switch {
		case len(b) == 0, len(a) > 0 && a[0].Seq < b[0].Seq:
			next, a = a[0], a[1:]
		case len(a) == 0, b[0].Seq < a[0].Seq:
			next, b = b[0], b[1:]
		default:
			next, doubled, a, b = a[0], a[0].Seq, a[1:], b[1:]
		}
		if maxBytes -= next.Weight(); maxBytes < 0 && len(page.Letters) > 0 {
			page.More = true
			break
		}
		page.Letters = append(page.Letters, next)
	}
	return page, doubled
}
