package e2e

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/sqldb"
)

// operate runs a command that must succeed, and returns all that it printed.
func (s *server) operate(args ...string) string {
	s.t.Helper()
	out, err := s.command(args...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v: %s", args, err, out)
	}
	return string(out)
}

func (s *server) says(want string, args ...string) {
	s.t.Helper()
	if out := s.operate(args...); !strings.Contains(out, want) {
		s.t.Fatalf("%s: want %q, got %q", args, want, out)
	}
}

func (s *server) refuses(want string, args ...string) {
	s.t.Helper()
	if out, err := s.command(args...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
		s.t.Fatalf("%s: want a failure with %q, got %q (%v)", args, want, out, err)
	}
}

func (s *server) keepsOut(who *client.Identity) {
	s.t.Helper()
	err := s.dial(who).Login(who)
	if _, rejected := errors.AsType[*client.RejectedError](err); !rejected {
		s.t.Fatalf("want a rejection, got %v", err)
	}
}

func (s *server) hasNoDataFolder() {
	s.t.Helper()
	if _, err := os.Stat(s.dataDir); !errors.Is(err, fs.ErrNotExist) {
		s.t.Fatalf("the data folder was made (%v)", err)
	}
}

func TestKeyIsTheSameBeforeDuringAndAfterARun(t *testing.T) {
	deep := filepath.Join(t.TempDir(), strings.Repeat("too long for a socket ", 6), "data")
	s := prepare(t, "WK_DATA_DIR="+deep)
	early := s.command("key") // which must not keep the relay from starting
	must(t, early.Start())
	key := s.operate("key")
	if !regexp.MustCompile(`^[0-9a-f]{64}\n$`).MatchString(key) {
		t.Fatalf("the key is %q", key)
	}
	s.run()
	must(t, early.Wait())
	s.says(key, "key")
	_ = s.signal(syscall.SIGKILL) // leaves the socket behind
	s.says(key, "key")
	s.run()
	s.says(key, "key")
}

func TestBlockEjectsAndUnblockKeepsTheAdmission(t *testing.T) {
	s := prepare(t, "WK_ENROLMENT=closed")
	friend, guest, stranger := client.NewIdentity(), client.NewIdentity(), client.NewIdentity()
	s.refuses("holds no relay's data", "block", guest.ID.String())
	s.refuses("no user id", "allow", friend.ID.String(), "abc")
	s.hasNoDataFolder()
	s.says("begins a new relay", "allow", " "+strings.ToUpper(friend.ID.String())+"\r\n")
	s.run()
	f := s.join(friend)
	s.keepsOut(guest)

	s.says("is allowed", "allow", guest.ID.String())
	s.says("is blocked", "block", guest.ID.String(), stranger.ID.String())
	s.says("stays blocked", "allow", guest.ID.String())
	s.keepsOut(guest)
	s.says("still allowed", "unblock", guest.ID.String(), stranger.ID.String())
	s.says("was not blocked", "unblock", guest.ID.String())
	s.keepsOut(stranger)
	first, second := s.join(guest), s.join(guest)

	s.operate("block", guest.ID.String())
	first.ended()
	second.ended()
	s.keepsOut(guest)
	expiry := time.Now().Unix() + 600
	s.postMail(403, friend.ID, "from the blocked", "voucher", voucherFor(guest.ID, friend, expiry))
	s.postMail(423, guest.ID, "to the blocked", "voucher", voucherFor(friend.ID, guest, expiry))
	f.quiet()

	must(t, s.signal(syscall.SIGTERM))
	s.operate("unblock", guest.ID.String())
	s.run()
	s.join(guest).quiet()
}

func TestClosedRelayTakesPostsOnlyForThoseItAdmits(t *testing.T) {
	s, to := start(t, "WK_ENROLMENT=closed"), client.NewIdentity()
	voucher := voucherFor(proto.ID{1}, to, time.Now().Unix()+600)
	s.postMail(423, to.ID, "too early", "voucher", voucher)
	s.postMail(423, to.ID, filestest.Envelope(proto.MinFile), "voucher", voucher)
	s.says("nothing is stored", "top")
	s.operate("allow", to.ID.String())
	s.postMail(202, to.ID, "welcome", "voucher", voucher)
	s.join(to).hear(proto.ID{1}, "welcome")
}

func TestCommandsReachAPostgresRelayFromAnotherMachine(t *testing.T) {
	env := servicetest.Postgres(t).Env()
	s, elsewhere := start(t, env...), prepare(t, env...)
	p := s.newcomer()
	elsewhere.says(s.operate("key"), "key")
	elsewhere.says("is blocked", "block", p.ID.String())
	p.ended()
	s.keepsOut(p.Identity)
	elsewhere.says("nothing is stored", "top")
	elsewhere.refuses("pg_dump", "backup", "file")
	elsewhere.hasNoDataFolder()
}

func TestPurgeTakesAllOfOneIdentityAndNothingElse(t *testing.T) {
	for name, services := range map[string][]func(testing.TB) *servicetest.Service{
		"running": nil, "stopped": nil,
		"Postgres and a Redis cluster": {servicetest.Postgres, servicetest.RedisCluster},
	} {
		t.Run(name, func(t *testing.T) {
			var env []string
			for _, service := range services {
				env = slices.Concat(env, service(t).Env())
			}
			s, absent := start(t, env...), client.NewIdentity()
			pest, friend := s.newcomer(), s.newcomer()
			friend.tell(absent.ID, "before")
			pest.tell(absent.ID, slices.Repeat([]string{strings.Repeat("spam ", 2000)}, 100)...)
			must(t, pest.Broadcast([]proto.ID{absent.ID, client.NewIdentity().ID}, filestest.Envelope(1<<20), "image"))
			must(t, pest.SendJSON(map[string]string{"type": "POST_STORY", "story_type": "text", "ciphertext_b64": strings.Repeat("spam", 256)}))
			pest.expect("POST_STORY_OK")
			pest.leave()
			s.awaitMetrics("wiltkey_users 1")
			friend.tell(pest.ID, "for the pest")
			friend.tell(absent.ID, "after")
			s.awaitEntries("files", 1)
			if name == "stopped" {
				must(t, s.signal(syscall.SIGTERM))
			}

			top := strings.Split(s.operate("top", "-n", "2"), "\n")
			if len(top) != 4 || strings.Join(strings.Fields(top[1]), " ") != pest.ID.String()+" 2.0 MiB 2.0 MiB in 102 12 B in 1 1.0 KiB" {
				t.Fatalf("wrong ranking: %q", top)
			}
			s.says("102 sent, 1 waiting", "purge", pest.ID.String())
			if s.onDisk("spam") || s.onDisk("for the pest") || strings.Contains(s.operate("top"), pest.ID.String()) {
				t.Fatal("the purge left something")
			}
			s.awaitEntries("files", 0)

			if name == "stopped" {
				s.run()
			}
			s.join(pest.Identity).quiet()
			p := s.join(absent)
			p.hear(friend.ID, "before", "after")
			p.quiet()
		})
	}
}

func TestRestoreBringsBackKeyAndTokensAndNoMail(t *testing.T) {
	s, file := prepare(t), filepath.Join(t.TempDir(), "relay.backup")
	s.runInside(clockwork.NewRealClock()) // for the race detector
	a, pest, absent := s.newcomer(), s.newcomer(), client.NewIdentity()
	a.tell(absent.ID, "waiting mail")
	s.operate("block", pest.ID.String())
	key := s.operate("key")
	s.refuses("is no backup", "backup", filepath.Join(s.dataDir, "relay.db"))
	s.operate("backup", file)
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
		t.Fatalf("the backup is %v (%v)", info, err)
	}

	t.Run("into an empty folder", func(t *testing.T) {
		fresh := prepare(t)
		fresh.says("restored", "restore", file)
		fresh.run()
		fresh.says(key, "key")
		token := a.Token
		fresh.join(a.Identity).quiet()
		fresh.keepsOut(pest.Identity)
		fresh.join(absent).quiet()
		if a.Token != token || fresh.onDisk("waiting mail") {
			t.Fatal("the token changed, or mail came back")
		}
		must(t, fresh.signal(syscall.SIGTERM))
		fresh.operate("backup", file) // of a stopped relay, over the earlier one
	})
	t.Run("into the running relay", func(*testing.T) {
		s.operate("unblock", pest.ID.String())
		back := s.join(pest.Identity)
		s.refuses("--force", "restore", file)
		back.quiet()
		s.says("restored", "restore", "--force", file)
		back.ended()
		s.join(absent).hear(a.ID, "waiting mail")
	})
	t.Run("into another relay", func(t *testing.T) {
		other, reader := start(t), client.NewIdentity()
		sender, ownKey := other.newcomer(), other.operate("key")
		sender.tell(reader.ID, "its own mail")
		other.refuses("stop the relay", "restore", "--force", file)
		must(t, other.signal(syscall.SIGTERM))
		other.says(ownKey, "key")
		other.operate("restore", "--force", file)
		other.run()
		other.says(key, "key")
		other.join(reader).hear(sender.ID, "its own mail")
	})
	t.Run("from a bad file", func(t *testing.T) {
		whole, err := os.ReadFile(file)
		must(t, err)
		fresh := prepare(t)
		for content, want := range map[string]string{string(whole[:len(whole)-1]): "cut short", "": "not a relay's backup", "SQLite format 3\x00": "not a relay's backup"} {
			must(t, os.WriteFile(file, []byte(content), 0o600))
			fresh.refuses(want, "restore", file)
			fresh.hasNoDataFolder()
		}
	})
}

func TestRootLeavesNoFileOfItsOwnAndOthersGetNothing(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	const owner, other = 4711, 4712
	s, id := prepare(t), client.NewIdentity().ID.String()
	for _, dir := range []string{filepath.Dir(binary(t)), filepath.Dir(s.dir), s.dir} {
		must(t, os.Chmod(dir, 0o755))
	}
	must(t, os.Chown(s.dir, owner, owner))
	file := filepath.Join(t.TempDir(), "backup")
	for _, args := range [][]string{{"key"}, {"block", id}, {"purge", id}, {"backup", file}, {"restore", "--force", file}} {
		s.operate(args...)
	}
	must(t, filepath.Walk(s.dataDir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Sys().(*syscall.Stat_t).Uid != owner {
			t.Errorf("%s does not belong to the relay's user", path)
		}
		return err
	}))

	relay, stranger := s.command(), s.command("unblock", id)
	relay.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: owner, Gid: owner}}
	stranger.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: other, Gid: other}}
	s.launch(relay)
	if out, err := stranger.CombinedOutput(); err == nil || !strings.Contains(string(out), "permission denied") {
		t.Fatalf("another user got %q (%v)", out, err)
	}
	s.says("was already blocked", "block", id)
}

func TestBlockCoversABridge(t *testing.T) {
	peer := func(s *server, url string) string {
		return "WK_BRIDGE_PEERS=" + strings.TrimSpace(s.operate("key")) + url
	}
	here, there := prepare(t), prepare(t)
	here.env, there.env = append(here.env, peer(there, "")), append(there.env, peer(here, "@"+here.url))
	here.run()
	here.awaitAdmin("/readyz", "200 degraded\na bridge is down")
	there.run()
	here.awaitAdmin("/readyz", "200 ready\n")
	here.awaitMetrics(`wiltkey_bridge_links{state="up"} 1`)

	reader, pest, friend := here.newcomer(), there.newcomer(), there.newcomer()
	pest.tell(reader.ID, "welcome")
	reader.hear(pest.ID, "welcome")
	here.operate("block", pest.ID.String())
	pest.tell(reader.ID, "unwelcome")
	friend.tell(reader.ID, "later")
	reader.hear(friend.ID, "later")
	here.awaitMetrics(`wiltkey_bridge_refusals_total{reason="refused"} 1`)
}

func TestTopNamesTheSenderOfBridgedMail(t *testing.T) {
	here, there, _ := linkedPair(t)
	absent, pest := here.resident(), there.resident()
	absent.leave()
	pest.tell(absent.ID, strings.Repeat("spam", 1000))
	servicetest.Eventually(t, "top names an id that block takes", func() bool {
		return regexp.MustCompile(pest.ID.String() + ` .* 3.9 KiB in 1 .*bridge`).MatchString(here.operate("top"))
	})
}

func TestPurgeForgetsThatAnIdentityWasAtHomeHere(t *testing.T) {
	here, _, _ := linkedPair(t)
	gone, kept := here.resident(), here.resident()
	gone.leave()
	here.operate("purge", gone.ID.String())
	must(t, here.signal(syscall.SIGTERM))

	db, err := sqldb.OpenSQLite(t.Context(), filepath.Join(here.dataDir, "relay.db"), sqldb.Options{})
	must(t, err)
	defer db.Close()
	if homes, _, err := db.OwnClaims(t.Context(), 0, 10); err != nil || len(homes) != 1 || homes[0].ID != kept.ID {
		t.Fatalf("got %+v, %v", homes, err)
	}
}

func TestBlockReachesEveryNodeEvenWithoutRedis(t *testing.T) {
	redis := servicetest.Redis(t)
	nodes := startBackEnd(t, redis).startNodes(t, 2)
	a, b := nodes[0], nodes[1]
	first, second := b.newcomer(), b.newcomer()
	a.operate("block", first.ID.String())
	first.ended()
	redis.Kill()
	a.operate("block", second.ID.String())
	second.ended()
	a.refuses("incomplete", "purge", second.ID.String())
}
