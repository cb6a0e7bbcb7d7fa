package sqldb

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// playRig is an empty database with a clock of its own.
type playRig struct {
	*testing.T
	db    *DB
	clock *clockwork.FakeClock
}

func (r playRig) story(author byte, text string) *store.Story {
	now := r.db.now()
	return &store.Story{
		ID: uuid.New(), Author: proto.ID{author}, Type: proto.Text("text"), Meta: proto.Text("{}"), Created: now, Expires: now + 86400,
		BytesUsed: int64(len(text)), Text: proto.Text(text), TextLength: int64(len(text)),
	}
}

func (r playRig) post(s *store.Story) *store.Story {
	r.Helper()
	_, err := r.db.PostStory(r.Context(), s, 1<<20)
	must(r, err)
	return s
}

func (r playRig) same(what string, got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// fill gives user 1 one of everything, and returns the body of their story.
func (r playRig) fill() store.BodyID {
	ctx, user, s, end := r.Context(), proto.ID{1}, r.story(1, ""), r.db.now()+1000
	s.Body, s.Size, s.TextLength, s.Text = uuid.New(), 5000, 6000, proto.Text{}
	must(r, r.db.Reserve(ctx, store.Reservation{Body: s.Body, Payer: user, Size: s.Size, Allowance: s.Size, Until: end}))
	r.post(s)
	must(r, r.db.Release(ctx, s.Body))
	must(r, r.db.React(ctx, store.Reaction{ID: uuid.New(), Story: s.ID, Reactor: proto.ID{2}, Emoji: "\x00"}))
	must(r, r.db.PutPushToken(ctx, user, "token", end))
	must(r, r.db.PutCertificate(ctx, store.Certificate{User: user, ClientType: "play_plus", Expires: end}))
	must(r, r.db.ImportPurchase(ctx, store.Purchase{Hash: store.PurchaseHash{1}, Owner: user, Expires: end}))
	unclaimed, err := r.db.Unclaimed(ctx, 10)
	must(r, err)
	r.same("unclaimed bodies", len(unclaimed), 0)
	r.same("storage", r.db.Used(), s.Size+storyFootprint(s)+reactionFootprint)
	return s.Body
}

func (r playRig) expectEmpty(body store.BodyID) {
	r.Helper()
	unclaimed, err := r.db.Unclaimed(r.Context(), 10)
	must(r, err)
	r.same("unclaimed bodies", unclaimed, []store.BodyID{body})
	must(r, r.db.Forget(r.Context(), body))
	r.same("storage", r.db.Used(), int64(0))
	for _, table := range []statement{"stories", "reactions", "budgets", "push_tokens", "certificates", "purchases", "standings"} {
		var rows int64
		must(r, r.db.get(r.Context(), `SELECT count(*) FROM `+table, intInto(&rows)))
		r.same(string(table), rows, int64(0))
	}
}

var playCases = map[string]func(playRig){
	"the budget is atomic, and renews": func(r playRig) {
		var posters sync.WaitGroup
		var accepted atomic.Int64
		for range 20 {
			posters.Go(func() {
				if _, err := r.db.PostStory(r.Context(), r.story(1, "abc"), 21); err == nil {
					accepted.Add(1)
				} else if !errors.Is(err, store.ErrOverBudget) {
					r.Error(err)
				}
			})
		}
		posters.Wait()
		r.same("accepted", accepted.Load(), int64(7))
		r.clock.Advance(store.BudgetWeek * time.Second)
		budget, err := r.db.PostStory(r.Context(), r.story(1, "abc"), 21)
		must(r, err)
		r.same("the next week", budget, store.Budget{Used: 3, WeekStart: r.db.now()})
	},
	"everything expires": func(r playRig) {
		body := r.fill()
		r.clock.Advance(store.BudgetWeek * time.Second)
		must(r, r.db.Sweep(r.Context()))
		r.expectEmpty(body)
	},
	"a purge leaves nothing": func(r playRig) {
		body := r.fill()
		must(r, r.db.PurgePlay(r.Context(), proto.ID{1}))
		r.expectEmpty(body)
	},
	"a wipe takes reactions to others' stories": func(r playRig) {
		s := r.post(r.story(1, "abc"))
		must(r, r.db.React(r.Context(), store.Reaction{ID: uuid.New(), Story: s.ID, Reactor: proto.ID{2}, Emoji: "x"}))
		must(r, r.db.WipeSocial(r.Context(), proto.ID{2}))
		reactions, err := r.db.Reactions(r.Context(), s.Author, s.ID)
		must(r, err)
		r.same("reactions", len(reactions), 0)
		r.same("storage", r.db.Used(), storyFootprint(s))
	},
	"the newest of many authors come in order": func(r playRig) {
		var authors []proto.ID
		var want []store.StoryLabel
		for i := range 100 {
			s := r.post(r.story(byte(i*37%100), "abc"))
			authors, want = append(authors, proto.ID{byte(i)}), append(want, store.StoryLabel{ID: s.ID, BytesUsed: 3, Length: 9})
			r.clock.Advance(300 * time.Millisecond)
		}
		slices.Reverse(want)
		got, err := r.db.NewestStories(r.Context(), authors, 10)
		must(r, err)
		r.same("labels", got, want[:10])
	},
	"an import may be repeated": func(r playRig) {
		s, week := r.story(1, "abc"), store.Budget{Used: 5, WeekStart: r.db.now() - 60}
		for range 2 {
			must(r, r.db.ImportStory(r.Context(), s))
			must(r, r.db.ImportBudget(r.Context(), s.Author, week))
		}
		got, err := r.db.ReadStories(r.Context(), []uuid.UUID{s.ID})
		must(r, err)
		r.same("stories", got, []store.Story{*s})
		budget, err := r.db.Budget(r.Context(), s.Author)
		must(r, err)
		r.same("budget", budget, week)
		r.same("storage", r.db.Used(), storyFootprint(s))
	},
	"a purchase moves, and is revoked": func(r playRig) {
		now, users := r.db.now(), []proto.ID{{1}, {2}}
		for _, step := range []struct {
			purchase store.Purchase
			granted  bool
			until    [2]int64
		}{
			{store.Purchase{Hash: store.PurchaseHash{1}, Owner: users[0], Expires: now + 10}, true, [2]int64{now + 10, 0}},
			{store.Purchase{Hash: store.PurchaseHash{2}, Owner: users[0], Expires: now + 20}, true, [2]int64{now + 20, 0}},
			{store.Purchase{Hash: store.PurchaseHash{2}, Owner: users[1], Expires: now + 20}, true, [2]int64{now + 10, now + 20}},
			{store.Purchase{Hash: store.PurchaseHash{3}, Owner: users[1], Replaces: store.PurchaseHash{1}}, false, [2]int64{0, now + 20}},
			{store.Purchase{Hash: store.PurchaseHash{1}, Owner: users[0], Expires: now + 10}, false, [2]int64{0, now + 20}},
		} {
			granted, _, err := r.db.RecordPurchase(r.Context(), step.purchase)
			must(r, err)
			standings, err := r.db.Standings(r.Context(), users)
			must(r, err)
			r.same("granted", granted, step.granted)
			r.same("Plus", [2]int64{standings[0].PlusUntil, standings[1].PlusUntil}, step.until)
		}
	},
}

func TestPlayOnBothEngines(t *testing.T) {
	for engine, start := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			open := start(t)
			for name, test := range playCases {
				t.Run(name, func(t *testing.T) {
					clock := clockwork.NewFakeClock()
					test(playRig{t, open(t, Options{Clock: clock}), clock})
				})
			}
		})
	}
}

func TestDeletedStoryLeavesSQLitesFiles(t *testing.T) {
	path := tempPath(t)
	r := playRig{T: t, db: opened(t)(OpenSQLite(t.Context(), path, Options{}))}
	const text = "a ciphertext to look for"
	onDisk := func() bool {
		paths, _ := filepath.Glob(path + "*")
		return slices.ContainsFunc(paths, func(path string) bool {
			content, err := os.ReadFile(path)
			must(t, err)
			return bytes.Contains(content, []byte(text))
		})
	}
	s := r.post(r.story(1, text))
	r.same("on disk while it lives", onDisk(), true)
	must(t, r.db.DeleteStory(t.Context(), s.Author, s.ID))
	must(t, r.db.Sweep(t.Context()))
	r.same("on disk after a sweep", onDisk(), false)
}
