package bridge

import (
	"context"
	"slices"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// readQueue visits all of a user's letters, a page at a time.
func (b *Bridge) readQueue(ctx context.Context, user proto.ID, visit func(*store.Letter)) error {
	query := store.Query{Recipient: user, MaxBytes: 4 * pageBytes}
	for {
		pages, err := b.opts.Mail.Fetch(ctx, []store.Query{query})
		if err != nil {
			return err
		}
		page := pages[0]
		if err := b.addInlines(ctx, user, &page); err != nil {
			return err
		}
		for i := range page.Letters {
			visit(&page.Letters[i])
			query.Skip = append(query.Skip, page.Letters[i].Seq)
		}
		if !page.More {
			return nil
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
