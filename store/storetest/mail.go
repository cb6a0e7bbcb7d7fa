package storetest

import (
	"errors"
	"sync"
	"testing"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

type mailRig = rig[store.Mail]

// Mail tests a store with plain messages: no nukes, claims or shared bodies.
func Mail(t *testing.T, open Open[store.Mail]) {
	suite[store.Mail]{
		"keeps every field":            keepsEveryField,
		"merges by Seq":                mergesBySeq,
		"pages through a backlog":      pagesThroughBacklog,
		"a commit may be repeated":     commitMayBeRepeated,
		"removes after storing":        removesAfterStoring,
		"hides expired mail":           hidesExpiredMail,
		"knows what is notifiable":     knowsWhatIsNotifiable,
		"limits a share":               limitsShare,
		"limits a queue":               limitsQueue,
		"limits a payer":               limitsPayer,
		"limits concurrent committers": limitsConcurrentCommitters,
	}.run(t, open, unlimited)
	t.Run("agrees with a model", func(t *testing.T) { agreesWithModel(t, newRig(t, open, unlimited), false) })
}

func keepsEveryField(r *mailRig) {
	equal(r, "Healthy", r.store.Healthy(), true)
	r.holds(bob)
	r.offer(nil)

	post := r.letter(proto.Anonymous, bob)
	post.Payer, post.Hops = carol, 2
	empty := r.sized(alice, bob, 0)
	empty.ContentType, empty.Envelope = nil, nil
	large := padded(r.letter(alice, bob), 499<<10)
	lent := r.letter(alice, bob)
	kept := normal(lent)
	r.put(post, empty, large, lent)
	clear(lent.Envelope)
	clear(lent.ContentType)

	r.holds(bob, post, empty, large, kept)
	r.holds(bob, post, empty, large, kept)
	r.holds(alice)
}

func mergesBySeq(r *mailRig) {
	l := r.letters(6, alice, bob)
	other := r.letter(alice, carol)
	r.put(l[5], other, l[1], l[3])
	r.put(l[2], l[0])
	r.put(l[4])
	r.holds(bob, l...)

	pages, err := r.store.Fetch(r.ctx, []store.Query{
		{Recipient: carol, MaxBytes: megabyte},
		{Recipient: alice, MaxBytes: megabyte},
		{Recipient: bob, MaxBytes: megabyte, Skip: []store.Seq{l[0].Seq, l[3].Seq}},
	})
	r.must(err)
	r.same(pages[0].Letters, other)
	r.same(pages[1].Letters)
	r.same(pages[2].Letters, l[1], l[2], l[4], l[5])
}

func pagesThroughBacklog(r *mailRig) {
	const maxBytes = 16 << 10
	backlog := r.letters(900, alice, bob)
	backlog[0], backlog[500] = padded(backlog[0], 2*maxBytes), padded(backlog[500], 2*maxBytes)
	r.put(backlog...)
	for pages := 0; len(backlog) > 0; pages++ {
		page := r.fetch(store.Query{Recipient: bob, MaxBytes: maxBytes})
		r.isFront(page, backlog, maxBytes)
		r.remove(page.Letters...)
		backlog = backlog[len(page.Letters):]
		equal(r, "pages are well filled", pages < 40, true)
	}
	r.holds(bob)
}

// isFront checks that a page is a good answer for this queue.
func (r *rig[S]) isFront(page store.Page, queue []store.Letter, maxBytes int) {
	r.Helper()
	n, weight := len(page.Letters), 0
	r.same(page.Letters, queue[:min(max(n, 1), len(queue))]...)
	for i := range page.Letters {
		weight += page.Letters[i].Weight()
	}
	equal(r, "page is within MaxBytes", n <= 1 || weight <= maxBytes, true)
	equal(r, "More", page.More, n < len(queue))
}

func commitMayBeRepeated(r *mailRig) {
	a, b := r.sized(alice, bob, 30*megabyte), r.sized(alice, bob, 30*megabyte)
	r.put(a, a, b)
	r.put(b, a)
	c := r.sized(alice, bob, 4*megabyte)
	r.put(c)
	r.put(a, b, c)
	r.holds(bob, a, b, c)

	r.remove(c, c)
	r.remove(c)
	r.refused(r.sized(alice, bob, 4*megabyte+1), store.ErrShareFull)
}

func removesAfterStoring(r *mailRig) {
	l := r.letters(4, alice, bob)
	namesake := l[1]
	namesake.Recipient = carol
	r.must(errors.Join(r.offer(append(l, namesake),
		store.Removal{Recipient: bob, Seqs: []store.Seq{l[3].Seq, 7, l[1].Seq}},
		store.Removal{Recipient: alice, Seqs: []store.Seq{l[0].Seq}},
		store.Removal{Recipient: carol})...))
	r.holds(bob, l[0], l[2])
	r.holds(carol, namesake)
}

func hidesExpiredMail(r *mailRig) {
	brief := r.letters(700, alice, bob)
	lasting := r.letter(alice, bob)
	lasting.Expires += hour
	r.put(append(brief, lasting)...)
	r.pass(hour - 1)
	r.same(r.fetch(store.Query{Recipient: bob, MaxBytes: 1}).Letters, brief[0])
	r.pass(1)
	r.isFront(r.fetch(store.Query{Recipient: bob, MaxBytes: 1}), []store.Letter{lasting}, 1)
	r.pass(hour)
	r.holds(bob)
}

func knowsWhatIsNotifiable(r *mailRig) {
	receipt, text, brief := r.letter(alice, bob), r.letter(alice, bob), r.letter(alice, bob)
	receipt.ContentType, receipt.Expires = []byte("receipt"), r.now()+2*hour
	brief.ContentType = nil
	r.notifiable(bob, false)
	r.put(receipt, text)
	r.notifiable(bob, true)
	r.notifiable(carol, false)
	r.remove(text)
	r.notifiable(bob, false)
	r.put(brief)
	r.notifiable(bob, true)
	r.pass(hour)
	r.notifiable(bob, false)
}

func limitsShare(r *mailRig) {
	letters := r.letters(1002, alice, bob)
	letters[1001].Forced = true
	refusals := r.offer(letters)
	r.must(errors.Join(refusals[:1000]...))
	r.is(refusals[1000], store.ErrShareFull)
	r.must(refusals[1001])
	r.put(r.letter(carol, bob), r.letter(alice, carol))

	r.remove(letters[0])
	r.refused(r.letter(alice, bob), store.ErrShareFull)
	r.remove(letters[500])
	r.put(r.letter(alice, bob))
}

func limitsQueue(r *mailRig) {
	r.put(r.sized(alice, bob, 64*megabyte), r.sized(carol, bob, 63*megabyte), r.sized(ID(1), bob, megabyte))
	r.refused(r.letter(ID(1), bob), store.ErrQueueFull)
	r.put(r.sized(ID(2), bob, 64*megabyte), r.sized(ID(3), bob, 64*megabyte))
	r.refused(r.letter(ID(4), bob), store.ErrQueueFull)

	for sender := range 10 {
		r.put(r.letters(1000, ID(10+sender), carol)...)
	}
	r.put(r.letters(100, bob, carol)...)
	r.refused(r.letter(bob, carol), store.ErrQueueFull)
}

func limitsPayer(r *mailRig) {
	paidByAlice := func(n int, size int64) store.Letter {
		l := r.sized(ID(n), ID(100+n), size)
		l.Payer = alice
		return l
	}
	first := paidByAlice(0, 64*megabyte)
	r.put(first, paidByAlice(1, 64*megabyte), paidByAlice(2, 64*megabyte), paidByAlice(3, 64*megabyte))
	r.refused(paidByAlice(4, 1), store.ErrSenderFull)
	r.put(r.letter(ID(0), bob))
	r.remove(first)
	r.put(paidByAlice(4, 64*megabyte))
}

func limitsConcurrentCommitters(r *mailRig) {
	const committers = 8
	refusals := make([][]error, committers)
	var wg sync.WaitGroup
	for i := range committers {
		letters := append(r.letters(200, alice, ID(i%2)), r.letters(200, alice, ID(1-i%2))...)
		wg.Go(func() { refusals[i], _ = r.store.Commit(r.ctx, letters, nil) })
	}
	wg.Wait()
	stored := 0
	for _, refusals := range refusals {
		for _, refusal := range refusals {
			if refusal == nil {
				stored++
			} else {
				r.is(refusal, store.ErrShareFull)
			}
		}
	}
	equal(r, "letters stored", stored, 2000)
	equal(r, "letters waiting", len(r.fetch(store.Query{Recipient: ID(0), MaxBytes: megabyte}).Letters), 1000)
}
