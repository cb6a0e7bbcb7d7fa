package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/state"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

// Each testdata/format-NAME.tar.gz is a data folder that a release wrote, and that every later one
// must open. When a stored format changes, keep them all and add one:
//
//	go test ./e2e -run TestKeepDataFolder -keep-format NAME
var keepFormat = flag.String("keep-format", "", "write a data folder of today's format to testdata, under this `name`")

// keptFacts is what a kept folder's test cannot know by itself. It lies beside the folder.
type keptFacts struct {
	Time    time.Time
	Token   string
	StoryID string
}

const keptFactsFile = "facts.json"

// What the kept folders hold. The old ones cannot follow a change here.
var (
	keptMail      = []string{"first", "a\"\\\n\x00<🌱"}
	keptBroadcast = strings.Repeat("shared ", 1000)
	keptFile      = `{"t":"image","d":"` + strings.Repeat("file", 130<<10) + `"}`
	keptNuke      = "wipe"
	keptStory     = "a story"
)

func keptUsers() (sender, reader, member, nuked *client.Identity) {
	user := func(n byte) *client.Identity { return client.IdentityFromSeed([32]byte{n}) }
	return user(1), user(2), user(3), user(4)
}

func TestKeepDataFolder(t *testing.T) {
	if *keepFormat == "" {
		t.Skip("-keep-format is not given")
	}
	s := start(t)
	sender, reader, member, nuked := keptUsers()
	s.join(reader).leave()
	a := s.join(sender)
	a.tell(reader.ID, keptMail...)
	must(t, a.Broadcast([]proto.ID{reader.ID, member.ID}, keptBroadcast, "group_message"))
	a.tell(reader.ID, keptFile)
	must(t, a.SendJSON(jsonFields{"type": "NUKE_RECIPIENT", "recipient_id": nuked.ID.String(), "nuke_envelope": keptNuke}))
	story := a.postStory(keptStory)
	a.leave()
	_ = s.signal(syscall.SIGKILL) // which also leaves what a clean stop would fold away
	must(t, os.Remove(filepath.Join(s.dataDir, "control.sock")))

	facts, err := json.Marshal(keptFacts{time.Now().UTC(), reader.Token, story})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(s.dir, keptFactsFile), facts, 0o600))
	must(t, os.MkdirAll("testdata", 0o755))
	must(t, os.WriteFile(filepath.Join("testdata", "format-"+*keepFormat+".tar.gz"), packFolder(t, s.dir), 0o644))
}

func packFolder(t *testing.T, dir string) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), zipped.Close()))
	return packed.Bytes()
}

// withKeptFolder prepares a relay on a copy of a kept folder.
func withKeptFolder(t *testing.T, path string) (s *server, facts keptFacts) {
	s = prepare(t)
	packed, err := os.ReadFile(path)
	must(t, err)
	zipped, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return s, facts
		}
		must(t, err)
		content, err := io.ReadAll(archive)
		must(t, err)
		switch target := filepath.Join(s.dir, header.Name); {
		case header.Name == keptFactsFile:
			must(t, json.Unmarshal(content, &facts))
		case header.Typeflag == tar.TypeDir:
			must(t, os.Mkdir(target, 0o700))
		default:
			must(t, os.WriteFile(target, content, 0o600))
		}
	}
}

func keptFolders(t *testing.T) []string {
	paths, err := filepath.Glob("testdata/format-*.tar.gz")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no kept data folder (%v)", err)
	}
	return paths
}

func TestKeptDataFoldersOpen(t *testing.T) {
	t.Parallel()
	for _, path := range keptFolders(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s, facts := withKeptFolder(t, path)
			s.runInside(clockwork.NewFakeClockAt(facts.Time))
			sender, reader, member, nuked := keptUsers()
			reader.Token = facts.Token

			b := s.returns(reader)
			b.hear(sender.ID, keptMail...)
			b.hear(sender.ID, keptBroadcast)
			offer := b.expect("FILE_OFFER")
			if offer.Meta != `{"t":"image","d":""}` || s.fetch(200, b.downloadPath(offer)) != keptFile {
				t.Errorf("wrong file behind %s", offer.Raw)
			}
			if feed := b.feedOf(sender.ID); len(feed) != 1 || feed[0].ID != facts.StoryID || feed[0].Ciphertext != keptStory {
				t.Errorf("wrong feed: %v", feed)
			}
			s.join(member).hear(sender.ID, keptBroadcast)

			b.tell(nuked.ID, "blocked")
			b.expect("ERROR")
			c := s.join(nuked)
			if m := c.expect("NEW_MESSAGE"); m.ContentType != "nuke" || m.Envelope != keptNuke || m.SenderID != sender.ID.String() {
				t.Errorf("wrong nuke: %s", m.Raw)
			}
			c.request("STATUS", jsonFields{"type": "ACK_NUKE"})
			b.tell(nuked.ID, "welcome back")
			c.hear(reader.ID, "welcome back")
		})
	}
}

func TestUnreadableDatabaseStopsTheStartAndIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	// The offsets are those of https://sqlite.org/fileformat.html#the_database_header.
	const pageSize, userVersion = 4096, 60
	for name, c := range map[string]struct {
		spoil func(database []byte) []byte
		says  string
	}{
		"no database":  {func([]byte) []byte { return bytes.Repeat([]byte("text\n"), 2000) }, "damaged"},
		"cut short":    {func(d []byte) []byte { return d[:len(d)/2] }, "damaged"},
		"a wiped page": {func(d []byte) []byte { clear(d[3*pageSize : 4*pageSize]); return d }, "damaged"},
		"newer format": {func(d []byte) []byte { d[userVersion]++; return d }, "newer release"},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := withKeptFolder(t, keptFolders(t)[0])
			path := filepath.Join(s.dataDir, state.DatabaseFile)
			database, err := os.ReadFile(path)
			must(t, err)
			database = c.spoil(database)
			must(t, os.WriteFile(path, database, 0o600))

			cmd := s.command()
			cmd.Stdout, cmd.Stderr = &s.log, &s.log
			must(t, cmd.Start())
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
			exit, _ := errors.AsType[*exec.ExitError](cmd.Wait())
			if said := s.log.String(); exit == nil || exit.ExitCode() != 1 || !strings.Contains(said, c.says) || !strings.Contains(said, path) {
				t.Errorf("want status 1, %q and the file's name; got %v", c.says, exit)
			}
			if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, database) {
				t.Errorf("the database has changed (%v)", err)
			}
			s.awaitEntries("files", 1)
		})
	}
}
