package sqldb

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

func user(n int) proto.ID { return sha256.Sum256(fmt.Append(nil, n)) }

// postman writes ordinary messages.
type postman struct{ seq store.Seq }

func (p *postman) letter(from, to proto.ID, envelope []byte) store.Letter {
	p.seq = max(p.seq+1, store.Seq(time.Now().UnixNano()))
	return store.Letter{
		Recipient: to, Sender: from, Payer: from, Seq: p.seq, Expires: time.Now().Unix() + 3600,
		ContentType: []byte("text"), Envelope: envelope, Size: int64(len(envelope)),
	}
}

func commit(t testing.TB, db *DB, letters []store.Letter, removals ...store.Removal) {
	t.Helper()
	refusals, err := db.Commit(t.Context(), letters, removals)
	must(t, errors.Join(err, errors.Join(refusals...)))
}

// collect fetches a page for each user, removes it, and returns how many letters that was.
func collect(t testing.TB, db *DB, users ...proto.ID) (n int) {
	t.Helper()
	queries := make([]store.Query, len(users))
	removals := make([]store.Removal, len(users))
	for i, id := range users {
		queries[i] = store.Query{Recipient: id, MaxBytes: 256 << 10}
	}
	pages, err := db.Fetch(t.Context(), queries)
	must(t, err)
	for i, page := range pages {
		removals[i] = store.Removal{Recipient: users[i], Seqs: make([]store.Seq, len(page.Letters))}
		for j := range page.Letters {
			removals[i].Seqs[j] = page.Letters[j].Seq
		}
		n += len(page.Letters)
	}
	commit(t, db, nil, removals...)
	return n
}

// spent returns this process's CPU time, and the bytes it has passed to write calls (on Linux).
func spent(t testing.TB) (cpu time.Duration, written int64) {
	var usage syscall.Rusage
	must(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	if io, err := os.ReadFile("/proc/self/io"); err == nil {
		_, err = fmt.Sscanf(string(io), "rchar: %d\nwchar: %d", new(int64), &written)
		must(t, err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), written
}

// BenchmarkOffline stores 50,000 messages, in runs for one user after another, and delivers them. The
// figures leave out what a Postgres server spends.
func BenchmarkOffline(b *testing.B) {
	const total = 50_000
	envelope := bytes.Repeat([]byte("x"), 256)
	for name, start := range engines {
		b.Run(name, func(b *testing.B) {
			open := start(b)
			for _, shape := range []struct{ users, run, batch, waiting int }{
				{500, 20, 2500, 0}, {500, 10, 2500, 0}, {500, 5, 2500, 0}, {500, 10, 500, 0}, {500, 1, 500, 0},
				{500, 10, 2500, 1e4}, {500, 10, 2500, 1e6}, {500, 1, 50, 1e4}, {500, 1, 50, 1e6}, {total, 1, 50, 1e4}, {total, 1, 50, 1e6},
			} {
				b.Run(fmt.Sprintf("users=%d,run=%d,batch=%d,waiting=%d", shape.users, shape.run, shape.batch, shape.waiting), func(b *testing.B) {
					db, users, each := open(b, Options{}), shape.users, total/shape.users
					ids := make([]proto.ID, users)
					for i := range ids {
						ids[i] = user(i)
					}
					var p postman
					letters := make([]store.Letter, 0, shape.batch)
					send := func(from, to proto.ID, run, batch int) {
						for range run {
							if letters = append(letters, p.letter(from, to, envelope)); len(letters) == batch {
								commit(b, db, letters)
								letters = letters[:0]
							}
						}
					}
					for i := range shape.waiting / 10 {
						send(user(-1-i), user(users+i), 10, 2500)
					}
					must(b, db.Sweep(b.Context()))

					cpu, written := spent(b)
					for b.Loop() {
						for range each / shape.run {
							for i, id := range ids {
								send(ids[(i+1)%users], id, shape.run, shape.batch)
							}
						}
						must(b, db.Sweep(b.Context()))
						order, delivered := slices.Clone(ids), 0
						rand.New(rand.NewPCG(1, 2)).Shuffle(users, func(i, j int) { order[i], order[j] = order[j], order[i] })
						for some := range slices.Chunk(order, 25) {
							delivered += collect(b, db, some...)
						}
						must(b, db.Sweep(b.Context()))
						if delivered != users*each {
							b.Fatalf("%d delivered", delivered)
						}
					}
					cpuAfter, writtenAfter := spent(b)
					messages := float64(b.N * users * each)
					b.ReportMetric(float64(cpuAfter-cpu)/messages, "cpu-ns/msg")
					b.ReportMetric(float64(writtenAfter-written)/messages, "written-B/msg")
				})
			}
		})
	}
}

// BenchmarkLogin makes the three calls of a login with an empty queue.
func BenchmarkLogin(b *testing.B) {
	for name, start := range engines {
		b.Run(name, func(b *testing.B) {
			db, ctx, ids := start(b)(b, Options{}), b.Context(), []proto.ID{user(1)}
			_, err := db.SwapDevice(ctx, ids[0], store.TokenHash{}, store.Device{Current: store.Token{Hash: store.TokenHash{1}}})
			must(b, err)
			b.ReportAllocs()
			for b.Loop() {
				_, _, deviceErr := db.Device(ctx, ids[0])
				_, standingErr := db.Standings(ctx, ids)
				if _, err := db.Fetch(ctx, []store.Query{{Recipient: ids[0], MaxBytes: 256 << 10}}); errors.Join(deviceErr, standingErr, err) != nil {
					b.Fatal(deviceErr, standingErr, err)
				}
			}
		})
	}
}

// BenchmarkEnrolment stores new devices from many goroutines.
func BenchmarkEnrolment(b *testing.B) {
	for name, start := range engines {
		b.Run(name, func(b *testing.B) {
			open := start(b)
			b.Run("parallel", func(b *testing.B) {
				db := open(b, Options{})
				b.SetParallelism(16)
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						if _, err := db.SwapDevice(b.Context(), user(rand.Int()), store.TokenHash{}, store.Device{}); err != nil {
							b.Error(err)
						}
					}
				})
			})
		})
	}
}

// BenchmarkLargeLetters stores 24 MB in commits of 2 MB, delivers it, and wipes it.
func BenchmarkLargeLetters(b *testing.B) {
	for _, size := range []int{64 << 10, 499 << 10} {
		b.Run(fmt.Sprintf("%dKB", size>>10), func(b *testing.B) {
			db, envelope := sqliteOpener(b)(b, Options{}), bytes.Repeat([]byte("x"), size)
			const commits = 12
			ids, letters := make([]proto.ID, 2<<20/size), make([]store.Letter, 2<<20/size)
			var p postman
			var storing, delivering time.Duration
			for b.Loop() {
				start, _ := spent(b)
				for range commits {
					for i := range ids {
						ids[i] = user(i)
						letters[i] = p.letter(user(-i), ids[i], envelope)
					}
					commit(b, db, letters)
				}
				must(b, db.Sweep(b.Context()))
				stored, _ := spent(b)
				for collect(b, db, ids...) > 0 {
					continue
				}
				must(b, db.Sweep(b.Context()))
				end, _ := spent(b)
				storing, delivering = storing+stored-start, delivering+end-stored
			}
			messages := float64(b.N * commits * len(ids))
			b.ReportMetric(float64(storing)/messages, "store-cpu-ns/msg")
			b.ReportMetric(float64(delivering)/messages, "deliver-cpu-ns/msg")
		})
	}
}
