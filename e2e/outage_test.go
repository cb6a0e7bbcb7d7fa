package e2e

import (
	"strings"
	"syscall"
	"testing"

	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
	"wiltkey-relay/store/servicetest"
)

func TestChatOutlivesPostgresAndS3(t *testing.T) {
	t.Parallel()
	postgres, bucket := servicetest.Postgres(t), servicetest.S3(t)
	s := start(t, append(postgres.Env(), bucket.Env()...)...)
	a, b, away := s.newcomer(), s.newcomer(), client.NewIdentity()
	b.quiet()
	file := `{"d":"` + strings.Repeat("x", proto.MinFile) + `"}`

	bucket.Stop()
	a.tell(b.ID, file)
	a.expect("ERROR")
	postgres.Stop()
	a.tell(away.ID, "refused")
	a.expect("ERROR")
	a.tell(b.ID, "live")
	b.hear(a.ID, "live")
	b.settle()
	if err := s.dial(a.Identity).Login(a.Identity); err == nil || strings.Contains(err.Error(), string(proto.RejectTokenInvalid)) {
		t.Fatalf("a login without the database: %v", err)
	}

	// It also starts before its services do.
	b.leave()
	must(t, s.signal(syscall.SIGTERM))
	s.run()
	s.awaitHealth("not ready", "Postgres")
	postgres.Start()
	bucket.Start()
	s.awaitHealth("ready", "")
	a = s.join(a.Identity)
	a.tell(away.ID, "kept", file)
	late := s.join(away)
	late.hear(a.ID, "kept")
	late.expect("FILE_OFFER")
}

func TestMailGoesToSQLWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	redis := servicetest.Redis(t)
	redis.Stop()
	s := start(t, append(redis.Env(), "HIGH_RAM_THRESHOLD_PERCENT=100")...)
	a, away := s.newcomer(), client.NewIdentity()
	a.tell(away.ID, "in SQL")
	redis.Start()
	s.awaitHealth("ready", "")
	redis.Do("SCRIPT", "FLUSH")
	a.tell(away.ID, "in Redis")
	if !s.onDisk("in SQL") || s.onDisk("in Redis") {
		t.Fatal("the mail went to the wrong tier")
	}
	s.join(away).hear(a.ID, "in SQL", "in Redis")
}

func TestASecondLoneRelayOnOnePostgresIsRefused(t *testing.T) {
	t.Parallel()
	postgres := servicetest.Postgres(t)
	start(t, postgres.Env()...)
	if out, err := prepare(t, postgres.Env()...).command().CombinedOutput(); err == nil || !strings.Contains(string(out), "another relay") {
		t.Fatalf("it said %s (%v)", out, err)
	}
}
