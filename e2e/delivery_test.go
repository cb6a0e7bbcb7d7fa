package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"wiltkey-relay/frame"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

// queueUp has new senders queue the mail for one recipient, 100 messages each, and returns them.
func (s *server) queueUp(to proto.ID, mail []string) (senders []proto.ID) {
	for len(mail) > 0 {
		n, sender := min(len(mail), 100), s.newcomer()
		sender.tell(to, mail[:n]...)
		sender.Close()
		mail, senders = mail[n:], append(senders, sender.ID)
	}
	return senders
}

func TestOldSocketClosesAfterTheNewOneLoggedIn(t *testing.T) {
	t.Parallel()
	s := start(t)
	a, old := s.newcomer(), s.newcomer()
	renewed := s.join(old.Identity)
	old.Close()
	a.tell(old.ID, "one", "two")
	renewed.hear(a.ID, "one", "two")
}

func TestTwoClientsWithOneKeyDoNotFight(t *testing.T) {
	t.Parallel()
	s := start(t)
	a, background := s.newcomer(), s.newcomer()
	foreground := s.join(background.Identity)
	mail := numbered(20, 1)
	for _, envelope := range mail {
		a.tell(foreground.ID, envelope)
		foreground.hear(a.ID, envelope)
		// Neither is ever closed, so neither would redial.
		background.tell(a.ID, envelope)
		a.hear(background.ID, envelope)
	}
	foreground.leave()
	a.tell(background.ID, "after")
	background.hear(a.ID, "after")
}

func TestLongBacklogReachesASlowReader(t *testing.T) {
	t.Parallel()
	s, away, mail := start(t), client.NewIdentity(), numbered(5000, 1000)
	senders := s.queueUp(away.ID, mail)
	b := s.join(away)
	b.Mute.Store(true)
	b.hear(senders[0], mail[0])
	b.settle() // answered although the relay is waiting for this reader
	b.Close()

	b = s.join(away)
	for i, envelope := range mail {
		b.hear(senders[i/100], envelope)
		// Each queued message pays for the receipt that the app sends.
		must(t, b.Send(senders[i/100], "receipt", "delivery_receipt"))
		if i%1000 == 0 {
			b.settle()
		}
	}
	b.quiet()
}

func TestSilentSocketsMailArrivesAtTheNextLogin(t *testing.T) {
	t.Parallel()
	s := start(t)
	a, silent := s.newcomer(), s.newcomer()
	a.tell(silent.ID, "one", "two")
	again := s.join(silent.Identity)
	a.tell(silent.ID, "three")
	again.hear(a.ID, "one", "two", "three")
}

func TestMemoryComesBackAfterAResetInMidBacklog(t *testing.T) {
	t.Parallel()
	s, mail := start(t), numbered(3, 200<<10)
	var users []*client.Identity
	for range 60 {
		users = append(users, client.NewIdentity())
	}
	before := s.memory("RssAnon")
	for _, user := range users {
		s.queueUp(user.ID, mail)
	}
	var readers []phone
	for _, user := range users {
		p := s.join(user)
		p.Mute.Store(true)
		p.expect("NEW_MESSAGE")
		readers = append(readers, p)
	}
	for _, p := range readers {
		p.reset()
	}
	const slack = 8 << 20 // the store's caches
	// VmHWM counts the binary's pages too.
	if peak := s.memory("VmHWM") - s.memory("RssFile"); peak < before+slack {
		t.Fatalf("the backlog took only %d bytes, which shows nothing", peak-before)
	}
	servicetest.Eventually(t, "the memory is back", func() bool { return s.memory("RssAnon") < before+slack })
	last := s.join(users[0])
	for _, want := range mail {
		if last.expect("NEW_MESSAGE").Envelope != want {
			t.Fatal("the backlog changed")
		}
	}
}

func TestSigtermStoresUnconfirmedMail(t *testing.T) {
	t.Parallel()
	s := start(t)
	a, b := s.newcomer(), s.newcomer()
	b.Mute.Store(true)
	a.tell(b.ID, "unconfirmed")
	b.hear(a.ID, "unconfirmed")
	must(t, s.signal(syscall.SIGTERM))
	if code := b.ended(); code != frame.GoingAway {
		t.Fatalf("closed with %d", code)
	}
	s.run()
	s.join(b.Identity).hear(a.ID, "unconfirmed")
}

// onDisk tells whether any file of the data folder holds text.
func (s *server) onDisk(text string) (found bool) {
	must(s.t, filepath.WalkDir(s.dataDir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path)
		found = found || bytes.Contains(content, []byte(text))
		return nil
	}))
	return found
}

func TestUnconfirmedMailReachesTheDiskAndLeavesIt(t *testing.T) {
	t.Parallel()
	s := startInside(t)
	a, b := s.newcomer(), s.newcomer()
	b.quiet()
	const secret = "a line that is easy to find"
	a.tell(b.ID, secret)
	if s.onDisk(secret) {
		t.Fatal("live mail was stored at once")
	}
	s.clock.Advance(5 * time.Second)
	servicetest.Eventually(t, "the mail is stored", func() bool { return s.onDisk(secret) })
	b.hear(a.ID, secret)
	b.confirm()
	s.clock.Advance(time.Second)
	s.awaitMetrics(`wiltkey_storage_used_bytes{tier="sql"} 0`)
	s.clock.Advance(time.Minute - time.Second)
	servicetest.Eventually(t, "the mail has left the disk", func() bool { return !s.onDisk(secret) })
}

func TestFirstLogLineAndSecondRelay(t *testing.T) {
	t.Parallel()
	s := start(t)
	first, _, _ := strings.Cut(s.log.String(), "\n")
	for _, want := range []string{s.addr, s.dataDir, s.url} {
		if !strings.Contains(first, want) {
			t.Errorf("%q lacks %q", first, want)
		}
	}
	if out, err := s.command().CombinedOutput(); err == nil || !strings.Contains(string(out), "another relay") {
		t.Errorf("a second relay in one folder said %s (%v)", out, err)
	}
}
