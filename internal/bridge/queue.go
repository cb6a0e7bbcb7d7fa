package bridge

import (
	"context"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// readQueue visits a user's letters, a page at a time, until visit returns false. partial tells that
// a tier could not be read.
func (b *Bridge) readQueue(ctx context.Context, user proto.ID, visit func(*store.Letter) bool) (partial bool, err error) {
	query := store.Query{Recipient: user, MaxBytes: 4 * pageBytes}
	for {
		pages, err := b.opts.Mail.Fetch(ctx, []store.Query{query})
		if err != nil {
			return false, err
		}
		page := pages[0]
		if err := b.addInlines(ctx, user, &page); err != nil {
			return false, err
		}
		partial = partial || page.Partial
		for i := range page.Letters {
			if !visit(&page.Letters[i]) {
				return partial, nil
			}
			query.Skip = append(query.Skip, page.Letters[i].Seq)
		}
		if !page.More {
			return partial, nil
		}
		slices.Sort(query.Skip)
	}
}

// addInlines appends a user's inline files to their last page.
func (b *Bridge) addInlines(ctx context.Context, user proto.ID, page *store.Page) error {
	if !page.HasInline || page.More {
		return nil
	}
	inlines, err := b.opts.DB.Inlines(ctx, user)
	page.Letters = append(page.Letters, inlines...)
	return err
}
