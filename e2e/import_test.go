package e2e

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/redis/rueidis"

	"wiltkey-relay/internal/files/filestest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
	"wiltkey-relay/store/servicetest/local"
	"wiltkey-relay/store/sqldb"
)

const originalSchema = `
CREATE TABLE device_tokens (user_id varchar(64) PRIMARY KEY, token_hash text, prev_token_hash text, token_expires_at timestamp,
	prev_expires_at timestamp, created_at timestamp, last_seen_at timestamp, revoked_at timestamp);
CREATE TABLE messages (id uuid PRIMARY KEY, recipient_id text, sender_id text, envelope text, bucket_url text, content_type text,
	created_at timestamp, expires_at timestamp, size_bytes bigint DEFAULT 0, offer_meta text DEFAULT '');`

const originalPlaySchema = `
CREATE TABLE entitlements (user_id text PRIMARY KEY, verification_key_hash text, expires_at timestamp);
CREATE TABLE client_attestations (user_id text PRIMARY KEY, client_type text, issued_at timestamp, expires_at timestamp, cert_sig text, relay_pubkey text);
CREATE TABLE stories (id uuid PRIMARY KEY, sender_id text, story_type text, ciphertext_b64 text, media_meta text,
	created_at timestamp, expires_at timestamp, bytes_used bigint);
CREATE TABLE story_reactions (id uuid PRIMARY KEY, story_id uuid, reactor_id text, emoji text, created_at timestamp);
CREATE TABLE social_budgets (user_id text PRIMARY KEY, bytes_used bigint, week_start timestamp, updated_at timestamp);`

// originalZone is far enough from UTC that a timestamp read in the wrong zone is plainly wrong.
const originalZone = "Pacific/Honolulu"

// original is the stores of an original relay.
type original struct {
	t               *testing.T
	postgres, redis *servicetest.Service
	conn            *pgx.Conn
	storage         string
	now             time.Time
}

func newOriginal(t *testing.T) *original {
	zone, err := time.LoadLocation(originalZone)
	must(t, err)
	o := &original{t: t, postgres: servicetest.Postgres(t), redis: servicetest.Redis(t), storage: t.TempDir()}
	o.now = time.Now().In(zone).Truncate(time.Second)
	o.conn, err = pgx.Connect(t.Context(), o.postgres.URL)
	must(t, err)
	o.exec(originalSchema)
	return o
}

func (o *original) exec(sql string, args ...any) {
	o.t.Helper()
	_, err := o.conn.Exec(o.t.Context(), sql, args...)
	must(o.t, err)
}

func (o *original) in(d time.Duration) time.Time { return o.now.Add(d) }

func hashOfToken(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

// renew gives a user a new token, which lasts that long. The old one lasts another hour.
func (o *original) renew(who *client.Identity, life time.Duration) *client.Identity {
	who.Token = hashOfToken(uuid.NewString())
	o.exec(`INSERT INTO device_tokens (user_id, token_hash, token_expires_at) VALUES ($1, $2, $3) ON CONFLICT (user_id) DO UPDATE
		SET prev_token_hash = device_tokens.token_hash, prev_expires_at = $4, token_hash = $2, token_expires_at = $3`,
		who.ID.String(), hashOfToken(who.Token), o.in(life), o.in(time.Hour))
	return who
}

func (o *original) user() *client.Identity { return o.renew(client.NewIdentity(), 30*24*time.Hour) }

// queue adds mail to Redis that was accepted that long ago.
func (o *original) queue(to proto.ID, from, envelope, contentType string, ago time.Duration) {
	member, err := json.Marshal(map[string]string{"sender_id": from, "envelope": envelope, "content_type": contentType})
	must(o.t, err)
	o.redis.Do("ZADD", "queue:"+to.String(), fmt.Sprint(o.in(proto.Hold-ago).Unix()), string(member))
}

// row adds mail to Postgres, with value in the column envelope or bucket_url, and returns its id.
func (o *original) row(to, from proto.ID, column, value string, ago time.Duration) string {
	id := uuid.NewString()
	o.exec(`INSERT INTO messages (id, recipient_id, sender_id, `+column+`, content_type, created_at, expires_at) VALUES ($1, $2, $3, $4, 'text', $5, $6)`,
		id, to.String(), from.String(), value, o.in(-ago), o.in(proto.Hold-ago))
	return id
}

func (o *original) localFile(key, content string) string {
	path := filepath.Join(o.storage, key)
	must(o.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(o.t, os.WriteFile(path, []byte(content), 0o600))
	return "local://" + key
}

// fingerprint changes with any write to the original's stores.
func (o *original) fingerprint() (rows string) {
	must(o.t, o.conn.QueryRow(o.t.Context(), `SELECT (SELECT md5(string_agg(xmin || m::text, '' ORDER BY id)) FROM public.messages m) ||
		(SELECT md5(string_agg(xmin || d::text, '' ORDER BY user_id)) FROM public.device_tokens d)`).Scan(&rows))
	files, err := filepath.Glob(filepath.Join(o.storage, "*", "*"))
	must(o.t, err)
	return fmt.Sprint(rows, files, regexp.MustCompile(`rdb_changes_since_last_save:\d+`).FindAllString(o.redis.Do("INFO", "persistence"), 1)[0])
}

func (o *original) arguments(more ...string) []string {
	return append([]string{
		"import", "--from-postgres", o.postgres.URL, "--from-redis", o.redis.Addr, "--from-storage", o.storage, "--time-zone", originalZone,
	}, more...)
}

// imports runs the binary to its end, which must be with this status and these words. Any run of
// spaces matches one.
func (s *server) imports(status int, args []string, words ...string) string {
	s.t.Helper()
	cmd := s.command(args...)
	var out syncBuffer
	cmd.Stdout, cmd.Stderr = &out, &out
	must(s.t, cmd.Start())
	defer time.AfterFunc(4*patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()
	text := strings.Join(strings.Fields(out.String()), " ") + " "
	if cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(text, w+" ") }) {
		s.t.Fatalf("want status %d and %q, got %v:\n%s", status, words, cmd.ProcessState, out.String())
	}
	return text
}

// returns logs in with a token that must work as it is.
func (s *server) returns(who *client.Identity) phone {
	s.t.Helper()
	token := who.Token
	p := s.join(who)
	if who.Token != token {
		s.t.Fatal("the phone needed a new token")
	}
	return p
}

func (s *server) refusesToken(who *client.Identity) {
	s.t.Helper()
	if err := s.dial(who).Login(who); err == nil || !strings.Contains(err.Error(), "token_invalid") {
		s.t.Fatalf("want token_invalid, got %v", err)
	}
}

// downloads expects the offer of a file, and takes it.
func (s *server) downloads(p phone, content string) client.Incoming {
	s.t.Helper()
	offer := p.expect("FILE_OFFER")
	if offer.Meta != filestest.Meta || offer.Size != int64(len(content)) {
		s.t.Fatalf("wrong offer: %s", offer.Raw)
	}
	other := s.join(p.Identity) // so that the answer does not queue behind p's mail
	must(s.t, other.SendJSON(map[string]string{"type": "REQUEST_FILE", "message_id": offer.MessageID}))
	for {
		m, err := other.Next(patience)
		must(s.t, err)
		if m.Type == "FILE_TOKEN" {
			if s.fetch(200, "/api/v1/file?token="+m.Token) != content {
				s.t.Fatal("wrong bytes")
			}
			other.acknowledge(offer)
			other.Close()
			return offer
		}
	}
}

func TestImportedPhonesKeepTheirTokensMailAndFiles(t *testing.T) {
	for _, services := range []bool{false, true} {
		t.Run(fmt.Sprint("beside the original: ", services), func(t *testing.T) {
			o, bucket := newOriginal(t), servicetest.S3(t)
			s := prepare(t, "WK_MAX_STORAGE=1MB") // which an import passes
			ann, bob, cat, dan, eve, revoked, lapsed := o.user(), o.user(), o.user(), o.user(), o.user(), o.user(), o.renew(client.NewIdentity(), -time.Minute)
			o.exec(`UPDATE device_tokens SET revoked_at = $2 WHERE user_id = $1`, revoked.ID.String(), o.now)
			annBefore := *ann
			o.renew(ann, 60*24*time.Hour)

			from, odd := ann.ID.String(), "4 \"é\\\n😀<"
			o.queue(bob.ID, from, "expired", "text", 25*time.Hour)
			o.row(bob.ID, ann.ID, "envelope", "expired", 25*time.Hour)
			o.queue(bob.ID, from, "z first", "text", 23*time.Hour)
			o.row(bob.ID, ann.ID, "envelope", "third", 21*time.Hour)
			o.row(bob.ID, ann.ID, "envelope", "second", 22*time.Hour)
			o.queue(bob.ID, from, odd, "text", time.Hour)
			o.queue(bob.ID, "offline_queue_router", "posted", "", time.Minute)

			file, history := filestest.Envelope(1<<20), "["+filestest.Envelope(3<<20)+"]"
			url := o.localFile("a/shared", file)
			if services {
				s3, err := minio.New(bucket.Addr, &minio.Options{Creds: credentials.NewStaticV4(local.AccessKey, local.SecretKey, "")})
				must(t, err)
				must(t, s3.MakeBucket(t.Context(), "wiltkey-files", minio.MakeBucketOptions{}))
				_, err = s3.PutObject(t.Context(), "wiltkey-files", "a/b c", strings.NewReader(file), int64(len(file)), minio.PutObjectOptions{})
				must(t, err)
				named := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a row's host was asked") }))
				defer named.Close()
				url = named.URL + "/wiltkey-files/a/b c"
			}
			forCat, forDan := o.row(cat.ID, ann.ID, "bucket_url", url, time.Hour), o.row(dan.ID, ann.ID, "bucket_url", url, time.Hour)
			historyID := o.row(ann.ID, bob.ID, "envelope", history, time.Hour)
			large := o.user()
			o.queue(large.ID, from, file, "image", time.Hour)

			o.queue(eve.ID, from, "boom", "nuke", time.Hour)
			o.redis.Do("SET", "block:"+eve.ID.String(), "1", "EX", "3600")
			expiry := o.in(time.Hour).Unix()
			o.redis.Do("SET", "voucher:used:"+strings.ToUpper(bob.Sign(proto.VoucherText(from, expiry))), "1", "EX", "3600")

			args := o.arguments()
			if services {
				s.env = slices.Concat(s.env, o.postgres.Env(), o.redis.Env(), bucket.Env())
				args = []string{"import", "--time-zone", originalZone}
				s.run()
				servicetest.Eventually(t, "the log names the import", func() bool { return strings.Contains(s.log.String(), `in="Postgres, Redis"`) })
				must(t, s.signal(syscall.SIGTERM))
			}
			untouched, counts := o.fingerprint(), []string{"device tokens 6 0 1 0", "messages 6 0 2 0", "files 4 0 0 0", "nuke blocks 1 0 0 0", "spent vouchers 1 0 0 0"}
			s.imports(0, append(args, "--dry-run"), counts...)
			if _, err := os.Stat(s.dataDir); err == nil && !services {
				t.Fatal("the dry run made the data folder")
			}
			s.imports(0, args, counts...)
			if o.fingerprint() != untouched {
				t.Fatal("the source has changed")
			}
			if !services {
				s.awaitEntries("files", 3) // two of the four share one
			}

			s.env = append(s.env, "WK_MAX_STORAGE=1GB")
			s.run()
			s.imports(1, args, "cannot run beside a relay")
			s.refusesToken(revoked)
			s.refusesToken(lapsed)
			s.postMail(400, bob.ID, "again", "voucher", voucherFor(ann.ID, bob, expiry))
			a := s.returns(ann)
			if m := a.expect("NEW_MESSAGE"); m.Envelope != history || m.MessageID != historyID {
				t.Fatalf("got %.200s", m.Raw)
			}
			a.tell(bob.ID, "new")
			a.tell(eve.ID, "blocked")
			a.expect("ERROR")
			a.leave()
			s.join(&annBefore).leave()
			b := s.returns(bob)
			b.hear(ann.ID, "z first", "second", "third", odd)
			if m := b.expect("NEW_MESSAGE"); m.Envelope != "posted" || m.SenderID != "offline_queue_router" {
				t.Fatalf("got %s", m.Raw)
			}
			b.hear(ann.ID, "new")
			b.leave()
			for who, id := range map[*client.Identity]string{cat: forCat, dan: forDan, large: ""} {
				offer := s.downloads(s.returns(who), file)
				if id != "" && offer.MessageID != id || offer.ExpiresAt != o.in(23*time.Hour).Unix() {
					t.Fatalf("wrong offer: %s", offer.Raw)
				}
			}
			e := s.returns(eve)
			if m := e.expect("NEW_MESSAGE"); m.ContentType != "nuke" {
				t.Fatalf("got %s", m.Raw)
			}
			must(t, e.SendJSON(map[string]string{"type": "ACK_NUKE"}))
			e.expect("STATUS")
			e.leave()
			cat.Token = ""
			s.join(cat).leave()
			must(t, s.signal(syscall.SIGTERM))

			// The original has run on meanwhile.
			catThere := *cat
			o.renew(&catThere, 40*24*time.Hour)
			o.renew(bob, 60*24*time.Hour)
			o.queue(bob.ID, from, "late", "text", time.Hour)
			o.exec(`UPDATE device_tokens SET revoked_at = $2 WHERE user_id = $1`, dan.ID.String(), o.now)
			s.imports(0, args, "messages 1 6 2 0", "files 0 4 0 0", "nuke blocks 0 1 0 0", "revocations 1 1 0 0")
			s.run()
			b = s.returns(bob)
			b.hear(ann.ID, "late")
			for _, p := range []phone{b, s.returns(cat), s.returns(eve), s.returns(large)} {
				p.quiet()
			}
			s.refusesToken(dan)
			if n := strings.Count(s.log.String(), "has not been imported"); n > 1 {
				t.Fatal("the relay still asks for an import")
			}
		})
	}
}

func TestRelayThatStartsBeforePostgresStillNoticesAnOriginal(t *testing.T) {
	o := newOriginal(t)
	o.user()
	o.postgres.Stop()
	s := start(t, o.postgres.Env()...)
	o.postgres.Start()
	servicetest.Eventually(t, "the log names the import", func() bool { return strings.Contains(s.log.String(), "`wiltkey-relay import`") })
}

func TestImportGoesOnPastBadRows(t *testing.T) {
	o, s := newOriginal(t), prepare(t)
	ann, bob := o.user(), o.user()
	outside := filepath.Join(filepath.Dir(o.storage), "outside")
	must(t, os.WriteFile(outside, []byte("not mail"), 0o600))
	must(t, os.Symlink(outside, filepath.Join(o.storage, "link")))
	for _, url := range []string{
		"local://../outside", "local://" + outside, "local://link", "local://missing", "local://.", "nonsense",
		"http://127.0.0.1:1/bucket/key", o.localFile("binary", "\xff"),
	} {
		o.row(bob.ID, ann.ID, "bucket_url", url, time.Hour)
	}
	o.exec(`INSERT INTO device_tokens (user_id, token_hash) VALUES ('short', NULL)`)
	o.exec(`INSERT INTO messages (id) VALUES (gen_random_uuid())`)
	o.redis.Do("ZADD", "queue:"+bob.ID.String(), fmt.Sprint(o.in(time.Hour).Unix()), "{", "inf", `{"envelope":""}`)
	o.redis.Do("SET", "queue:"+ann.ID.String(), "no set")
	o.redis.Do("SET", "block:nobody", "1")
	o.queue(bob.ID, ann.ID.String(), "good", "text", time.Hour)

	out := s.imports(1, o.arguments(), "device tokens 2 0 0 1", "messages 1 0 0 4", "files 0 0 0 8", "nuke blocks 0 0 0 1", "bad rows were left out: 14")
	if strings.Contains(out, bob.ID.String()) {
		t.Fatal("the log names a user")
	}
	s.imports(1, o.arguments("--time-zone", "Mars"), "--time-zone")
	s.imports(1, []string{"import"}, "nothing to import from:")
	s.run()
	b := s.returns(bob)
	b.hear(ann.ID, "good")
	b.quiet()
}

func TestImportFromARedisClusterAlone(t *testing.T) {
	cluster, s, ann := servicetest.RedisCluster(t), prepare(t), proto.ID{1}
	source, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{cluster.Node(0).Addr}, DisableCache: true})
	must(t, err)
	defer source.Close()
	queue := func(to proto.ID, envelopes []string) {
		for i, envelope := range envelopes { // three to a score
			member := fmt.Sprintf(`{"sender_id":"%s","envelope":%q}`, ann, envelope)
			add := source.B().Zadd().Key("queue:"+to.String()).ScoreMember().ScoreMember(float64(time.Now().Unix()/3600*3600+7200+int64(i/3)), member)
			must(t, source.Do(t.Context(), add.Build()).Error())
		}
	}
	for i := range byte(30) {
		queue(proto.ID{2, i}, numbered(1, 0))
	}
	bob, long := client.NewIdentity(), numbered(30, 400<<10) // too much for one page
	slices.Sort(long)
	queue(bob.ID, long)
	s.imports(0, []string{"import", "--from-redis", cluster.Node(0).Addr}, "messages 60 0 0 0")
	s.run()
	s.join(bob).hear(ann, long...)

	cluster.Stop()
	s.imports(1, []string{"import", "--dry-run", "--from-redis", cluster.Node(0).Addr}, "the original's Redis: it does not answer")
}

func TestKilledImportResumesInBoundedMemory(t *testing.T) {
	const waiting = 3000 // past the quota of one sender
	o, s := newOriginal(t), prepare(t)
	ann, bob := o.user(), o.user()
	o.exec(`INSERT INTO messages (id, recipient_id, sender_id, envelope, created_at, expires_at)
		SELECT gen_random_uuid(), $1, $2, n::text, $3, $4 FROM generate_series(0, $5 - 1) n`, bob.ID.String(), ann.ID.String(), o.now, o.in(time.Hour), waiting)
	o.exec(`INSERT INTO messages (id, recipient_id, sender_id, envelope, created_at, expires_at)
		SELECT gen_random_uuid(), repeat('f', 64), $1, repeat('x', CASE WHEN n = 1 THEN 50 << 20 ELSE 2000 END), $2, $3 FROM generate_series(1, 30000) n`,
		ann.ID.String(), o.now, o.in(time.Hour))

	s.process = s.command(o.arguments()...)
	must(t, s.process.Start())
	servicetest.Eventually(t, "the import is under way", func() bool {
		log, err := os.Stat(filepath.Join(s.dataDir, "relay.db-wal"))
		return err == nil && log.Size() > 600<<10
	})
	_ = s.signal(syscall.SIGKILL)

	// The child's own high-water mark: its rusage would start from that of this process.
	s.process = s.command(o.arguments()...)
	s.process.Stdout = &s.log
	must(t, s.process.Start())
	if runtime.GOOS == "linux" {
		servicetest.Eventually(t, "the large file is stored", func() bool {
			bodies, _ := os.ReadDir(filepath.Join(s.dataDir, "files"))
			return len(bodies) > 0
		})
		if peak := s.memory("VmHWM"); peak > 64<<20 {
			t.Fatalf("the import took %d MB", peak>>20)
		}
	}
	must(t, s.process.Wait())
	var added, before int
	_, err := fmt.Sscan(regexp.MustCompile(`messages +(.*)`).FindStringSubmatch(s.log.String())[1], &added, &before)
	if err != nil || added == 0 || before == 0 || added+before != waiting+29_999 {
		t.Fatalf("%d new and %d imported before (%v)", added, before, err)
	}
	s.run()
	b := s.returns(bob)
	b.hear(ann.ID, numbered(waiting, 0)...)
	b.quiet()
}

func TestImportOfStoriesAndOfWhatGoogleVouchedFor(t *testing.T) {
	o, s := newOriginal(t), prepare(t)
	o.exec(originalPlaySchema)
	ann, bob, relayKey, otherKey := o.user(), o.user(), client.NewIdentity(), client.NewIdentity()
	o.exec(`INSERT INTO entitlements VALUES ($1, $2, $3)`, ann.ID.String(), hashOfToken("purchase"), o.in(time.Hour))
	for who, signer := range map[proto.ID]*client.Identity{ann.ID: relayKey, bob.ID: otherKey} {
		o.exec(`INSERT INTO client_attestations VALUES ($1, 'play_plus', $2, $3, $4, $5)`, who.String(), o.now, o.in(time.Hour),
			signer.Sign(proto.CertificateText(who.String(), "play_plus", o.now.Unix(), o.in(time.Hour).Unix())), signer.Pubkey())
	}
	o.redis.Do("SET", "push:"+ann.ID.String(), "fcm", "EX", "3600")
	small, large := uuid.New(), uuid.New()
	for id, ciphertext := range map[uuid.UUID]string{small: "AAAA", large: strings.Repeat("B", 1<<20)} {
		o.exec(`INSERT INTO stories VALUES ($1, $2, 'text', $3, NULL, $4, $5, $6)`, id, ann.ID.String(), ciphertext, o.now, o.in(time.Hour), len(ciphertext))
	}
	o.exec(`INSERT INTO story_reactions VALUES (gen_random_uuid(), $1, $2, '🌱', $3)`, small, bob.ID.String(), o.now)
	o.exec(`INSERT INTO social_budgets VALUES ($1, 77, $2, $2)`, ann.ID.String(), o.now)

	s.imports(0, o.arguments(), "entitlements 0 0 1 0", "certificates 0 0 2 0", "push tokens 0 0 1 0", "stories 2 0 0 0", "reactions 1 0 0 0")
	account := filepath.Join(s.dir, "account.json")
	must(t, os.WriteFile(account, []byte("{}"), 0o600))
	s.env = append(s.env, "PLAY_CREDENTIALS_FILE="+account, "FCM_CREDENTIALS_FILE="+account, "RELAY_ATTESTATION_KEY="+hex.EncodeToString(relayKey.Key))
	s.imports(0, o.arguments(), "entitlements 1 0 0 0", "certificates 1 0 1 0", "push tokens 1 0 0 0")

	ctx, path := t.Context(), filepath.Join(s.dataDir, "relay.db")
	db, err := sqldb.OpenSQLite(ctx, path, sqldb.Options{})
	must(t, err)
	_, standing, _ := db.Device(ctx, ann.ID)
	certificate, _ := db.Certificate(ctx, ann.ID)
	token, _ := db.PushToken(ctx, ann.ID)
	stories, err := db.ReadStories(ctx, []uuid.UUID{small, large})
	if len(stories) != 2 {
		t.Fatal(stories, err)
	}
	story, stored := stories[0], stories[1]
	reactions, _ := db.Reactions(ctx, ann.ID, small)
	budget, _ := db.Budget(ctx, ann.ID)
	if standing.PlusUntil != o.in(time.Hour).Unix() || !ed25519.PublicKey(certificate.RelayKey[:]).Equal(relayKey.Key.Public()) || token != "fcm" ||
		string(story.Text) != "AAAA" || stored.Size != 1<<20 || stored.TextLength != 1<<20 || len(reactions) != 1 || budget.Used != 77 {
		t.Fatal(standing, certificate, token, story, stored, reactions, budget)
	}
	must(t, db.PurgePlay(ctx, ann.ID))
	must(t, db.Close())
	s.imports(0, o.arguments(), "entitlements 0 1 0 0", "push tokens 0 1 0 0", "stories 0 2 0 0", "reactions 0 1 0 0", "story budgets 0 1 0 0")
}

var fromDataDir = []string{"import", "--from-data-dir"}

// withWaitingMail returns a stopped relay on its own disk, where the user has a message, a file, and
// a token with which to download that.
func withWaitingMail(t *testing.T) (s *server, who *client.Identity, download string) {
	s = start(t)
	p := s.newcomer()
	p.tell(p.ID, filestest.Envelope(1<<20))
	download = p.downloadPath(p.expect("FILE_OFFER"))
	p.leave()
	s.newcomer().tell(p.ID, "waiting")
	must(t, s.signal(syscall.SIGTERM))
	return s, p.Identity, download
}

func TestAddingAServiceStrandsNothing(t *testing.T) {
	postgres, bucket := servicetest.Postgres(t), servicetest.S3(t)
	for name, services := range map[string][]string{
		"Postgres": {"POSTGRES_URL=" + postgres.NewDatabase()},
		"a bucket": bucket.Env(),
		"both":     append(bucket.Env(), "POSTGRES_URL="+postgres.NewDatabase()),
	} {
		t.Run(name, func(t *testing.T) {
			s, who, download := withWaitingMail(t)
			embedded, path := s.env, filepath.Join(s.dataDir, "relay.db")
			database, err := os.ReadFile(path)
			must(t, err)
			s.env = slices.Concat(embedded, services)
			s.imports(0, append(fromDataDir, "--dry-run"))
			s.imports(1, nil, "import --from-data-dir`")
			s.runCheck(nil, false, "FAIL .*import --from-data-dir")
			if name != "a bucket" { // A block in Postgres would stop the move, and the key there is not the relay's.
				s.refuses("import --from-data-dir", "block", who.ID.String())
				s.refuses("import --from-data-dir", "key")
			}
			s.imports(0, fromDataDir)
			if name != "a bucket" { // as if the move had been killed just after its commit
				must(t, os.WriteFile(path, database, 0o600))
			}
			s.imports(0, fromDataDir)
			if left, _ := filepath.Glob(path + "*"); len(left) > 0 && name != "a bucket" {
				t.Fatal("mail lingers in", left)
			}

			s.run()
			file := filestest.Envelope(1 << 20)
			if s.fetch(200, download) != file { // which needs the old secrets
				t.Fatal("wrong bytes")
			}
			p := s.returns(who)
			offer := p.expect("FILE_OFFER")
			if m := p.expect("NEW_MESSAGE"); m.Envelope != "waiting" {
				t.Fatalf("got %s", m.Raw)
			}
			p.acknowledge(offer)
			s.fetch(404, download)
			p.quiet()
			must(t, s.signal(syscall.SIGTERM))

			s.env = embedded
			s.imports(1, nil, "moved there: set it again,")
			s.runCheck(nil, false, "FAIL .*set it again")
			if name != "a bucket" {
				s.refuses("set it again", "key")
			}
			s.env = slices.Concat(embedded, services)
			s.run()
		})
	}
}

func TestMoveIntoAPostgresThatHasBeenUsed(t *testing.T) {
	postgres := servicetest.Postgres(t)
	s, who, _ := withWaitingMail(t)
	embedded := s.env

	// A folder that no user has touched blocks no start.
	other := start(t)
	must(t, other.signal(syscall.SIGTERM))
	other.env = append(other.env, postgres.Env()...)
	other.run()
	s.env = slices.Concat(embedded, postgres.Env())
	s.imports(1, fromDataDir, "stop every node first")
	theirs := other.newcomer().Identity
	must(t, other.signal(syscall.SIGTERM))
	s.imports(1, fromDataDir, "(Postgres has rows in devices).", "nothing was changed.")
	other.imports(0, fromDataDir, "is left as it is.")
	other.run()
	other.returns(theirs)

	keysOnly := "POSTGRES_URL=" + postgres.NewDatabase()
	must(t, start(t, keysOnly).signal(syscall.SIGTERM))
	s.env = slices.Concat(embedded, []string{keysOnly})
	s.imports(0, fromDataDir, "replace them: hashing_key, signing_key.")
	s.run()
	s.returns(who).expect("FILE_OFFER")
}
