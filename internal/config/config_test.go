package config

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "wiltkey-relay/seeded"
)

var (
	privateKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	peerKey    = strings.Repeat("ab", ed25519.PublicKeySize)
)

func dotenv(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), ".env")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, path string, environ ...string) Config {
	t.Helper()
	c, err := Load(environ, path)
	if err != nil {
		t.Fatalf("%q: %v", environ, err)
	}
	return c
}

func TestDefaults(t *testing.T) {
	t.Setenv("PORT", "1") // only the arguments count
	proxies, _ := parseProxies("127.0.0.0/8 ::1/128")
	want := Config{
		Port: 8090, AdminAddr: "127.0.0.1:8091", TrustedProxies: proxies, HTTPRatePerMin: 60,
		DataDir: "./wiltkey-data", LocalStorageDir: "wiltkey-data/files", HighRAMPercent: 80, BucketName: "wiltkey-files",
		Enrolment: EnrolmentOpen, IssuanceDifficulty: 5, IssuanceDailyIP: 5, ChallengeMode: "off",
		Plus: PlusVerified, PlayPackageName: "xyz.artfacility.wiltkey",
	}
	var blank []string
	for _, s := range Settings() {
		blank = append(blank, s.Name+`= "" `)
	}
	for _, got := range []Config{
		mustLoad(t, filepath.Join(t.TempDir(), "missing")),
		mustLoad(t, "", blank...),
		mustLoad(t, dotenv(t, strings.Join(blank, "\n"))),
	} {
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct{ line, field, want string }{
		{`PORT=" 443 "`, "Port", "443"},
		{"port = 443\r", "Port", "443"},
		{"WK_BIND=[::1]", "Bind", "::1"},
		{"WK_ADMIN_ADDR=OFF", "AdminAddr", ""},
		{"WK_ADMIN_ADDR=:9000", "AdminAddr", ":9000"},
		{"WK_TRUSTED_PROXIES=10.1.2.3/8, ::ffff:192.0.2.1 ,fd00::/8,", "TrustedProxies", "[10.0.0.0/8 192.0.2.1/32 fd00::/8]"},
		{"WK_TRUSTED_PROXIES=none", "TrustedProxies", "[]"},
		{"WK_MAX_STORAGE=5GB", "MaxStorage", "5368709120"},
		{"WK_MAX_STORAGE=1.5 mib", "MaxStorage", "1572864"},
		{"WK_MAX_STORAGE=2m", "MaxStorage", "2097152"},
		{"WK_DATA_DIR='/my data'", "LocalStorageDir", "/my data/files"},
		{"WK_TEST_MODE=Yes", "TestMode", "true"},
		{"WK_PUSH_SENDER=ON", "PushSender", "true"},
		{"WK_ENROLMENT='Closed'", "Enrolment", "closed"},
		{"WK_PLUS=EVERYONE", "Plus", "everyone"},
		{"WK_CHALLENGE_MODE=Adaptive", "ChallengeMode", "adaptive"},
		{"WK_ISSUANCE_DIFFICULTY=0", "IssuanceDifficulty", "0"},
		{"PLAY_CREDENTIALS_FILE=a.json", "IntegrityCredentialsFile", "a.json"},
		{"REDIS_ADDR=a:1, [::1]:2", "RedisAddr", "a:1,[::1]:2"},
		{"REDIS_ADDR=REDISS://:Pa$S,x@a:1/2?master_set=M&addr=b:1", "RedisAddr", "rediss://:Pa$S,x@a:1/2?master_set=M&addr=b:1"},
		{"POSTGRES_URL=postgres://u:p%40@a:1,b:2/db", "PostgresURL", "postgres://u:p%40@a:1,b:2/db"},
		{"POSTGRES_URL=host=/run/postgresql dbname=a", "PostgresURL", "host=/run/postgresql dbname=a"},
		{"RELAY_ATTESTATION_KEY=" + strings.ToUpper(hex.EncodeToString(privateKey)), "AttestationKey", fmt.Sprintf("%d", privateKey)},
		{"WK_BRIDGE_PEERS=" + peerKey + "@WSS://b.example/relay, " + strings.Repeat("0", 64), "BridgePeers",
			fmt.Sprint([]Peer{{bytes.Repeat([]byte{0xab}, 32), "wss://b.example/relay"}, {make([]byte, 32), ""}})},
	} {
		for _, loaded := range []Config{mustLoad(t, "", c.line), mustLoad(t, dotenv(t, "\uFEFFexport "+c.line+"\r\n"))} {
			if got := fmt.Sprint(reflect.ValueOf(loaded).FieldByName(c.field)); got != c.want {
				t.Errorf("%s: got %s, want %s", c.line, got, c.want)
			}
		}
	}
}

func TestBadValuesAreNamedAndNotQuoted(t *testing.T) {
	for name, values := range map[string][]string{
		"PORT":                   {"0", "65536", "hunter2", "80.5"},
		"WK_BIND":                {"127.0.0.1:80", "127.0.0.256"},
		"WK_ADMIN_ADDR":          {"8091", "localhost", "a:99999"},
		"WK_TRUSTED_PROXIES":     {"nginx", "10.0.0.0/33", ","},
		"WK_MAX_STORAGE":         {"5", "1,5GB", "-1GB", "99999PB", "80%"},
		"WK_DATA_DIR":            {"~/data", "$HOME/data"},
		"WK_ISSUANCE_DIFFICULTY": {"20", "-1"},
		"WK_TEST_MODE":           {"hunter2"},
		"WK_CHALLENGE_MODE":      {"on"},
		"WK_PLUS":                {"all"},
		"REDIS_ADDR":             {"http://a", "redis://:hunter2/x@a", "redis://a/hunter2", "a:hunter2", "redis://"},
		"POSTGRES_URL":           {"mysql://u:hunter2@a", "postgres://u:1#hunter2@a", "postgres://u:%hunter2@a"},
		"BUCKET_ENDPOINT":        {"https://a/bucket", "ftp://a", "u:hunter2@a"},
		"RELAY_ATTESTATION_KEY":  {"hunter2", peerKey, peerKey + peerKey},
		"WK_BRIDGE_PEERS":        {"abab", peerKey + "@", peerKey + "@b.example", peerKey + "@wss://", peerKey + "," + peerKey},
	} {
		for _, value := range values {
			_, err := Load([]string{name + "=" + value}, "")
			if err == nil || !strings.HasPrefix(err.Error(), name+" must be ") || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s=%s: %v", name, value, err)
			}
		}
	}
}

func TestAllProblemsAreReportedTogether(t *testing.T) {
	path := dotenv(t, "hunter2\nBUCKET_SECRET_KEY=\"hunter2\nREDIS_ADDR=redis://:${hunter2}@a\nOTHER=${fine}\nWK_PLUS=x\n"+
		"set REDIS_DB=1\r\nBUCKET_NAME=caf\xe9\n")
	_, err := Load([]string{"PORT=x", "BUCKET_ENDPOINT=http://a", "BUCKET_USE_SSL=true"}, path)
	wanted := []string{"line 1:", "line 2:", "REDIS_ADDR", "line 6:", "UTF-8", "PORT", "WK_PLUS", "BUCKET_ACCESS_KEY", "BUCKET_USE_SSL"}
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != len(wanted) {
		t.Fatal(err)
	}
	for i, want := range wanted {
		if !strings.Contains(lines[i], want) || strings.Contains(lines[i], "hunter2") {
			t.Errorf("want %s, got %s", want, lines[i])
		}
	}
}

func TestEnvironmentOutranksFile(t *testing.T) {
	path := dotenv(t, "# A=b # c\rPORT=1\rREDIS_DB=2 # two # or three\nREDIS_ADDR= # none\nBUCKET_NAME=\"a # b\" # c\n")
	c := mustLoad(t, path, "PORT=3", "port=4", "REDIS_DB=")
	if c.Port != 3 || c.RedisDB != 2 || c.RedisAddr != "" || c.BucketName != "a # b" {
		t.Errorf("got %+v", c)
	}
}

func TestBucketSSL(t *testing.T) {
	for _, c := range []struct {
		endpoint, given string
		want            bool
	}{
		{"s3.example", "", true}, {"minio:9000", "", true}, {"minio:9000", "no", false},
		{"Localhost:9000", "", false}, {"127.0.0.1", "", false}, {"[::1]:9000", "", false}, {"localhost", "1", true},
		{"http://minio:9000/", "", false}, {"HTTPS://localhost", "", true},
	} {
		got := mustLoad(t, "", "BUCKET_ENDPOINT="+c.endpoint, "BUCKET_USE_SSL="+c.given, "BUCKET_ACCESS_KEY=a", "BUCKET_SECRET_KEY=b")
		if got.BucketUseSSL != c.want || strings.Contains(string(got.BucketEndpoint), "/") {
			t.Errorf("%+v: got %t for %s", c, got.BucketUseSSL, got.BucketEndpoint)
		}
	}
}

func TestAPasswordIsKeptOrRefused(t *testing.T) {
	path := dotenv(t, "")
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`[$\\{}()#=:An1é][$\\{}()#=:An1é"']{0,8}`).Draw(t, "password")
		quote := rapid.SampledFrom([]string{"", `"`, `'`}).Draw(t, "quote")
		if quote != "" {
			password = strings.ReplaceAll(password, quote, " ")
		}
		if err := os.WriteFile(path, []byte("A=x\nBUCKET_SECRET_KEY="+quote+password+quote+" # note\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := Load(nil, path)
		if err == nil && c.BucketSecretKey != password || err != nil && (quote == "'" || !meantToExpand.MatchString(password)) {
			t.Fatalf("got %q, %v", c.BucketSecretKey, err)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add("redis://:a@b:1/2")
	f.Add(peerKey + "@ws://[::1]:1, '#")
	f.Fuzz(func(t *testing.T, value string) {
		var lines []string
		for _, s := range Settings() {
			lines = append(lines, s.Name+"="+value)
		}
		if c, err := Load(lines, dotenv(t, "PORT="+value)); err == nil && (c.Port < 1 || c.Port > 65535) {
			t.Fatalf("port %d", c.Port)
		}
	})
}

func TestMisspelt(t *testing.T) {
	got := Misspelt([]string{"WK_PORT=1", "WK_PLUS=everyone", "HOME=/", "WK_STORAGE=1"}, dotenv(t, "wk_enrollment=closed"))
	want := []string{"WK_ENROLMENT", "PORT", "WK_MAX_STORAGE"}
	if len(got) != len(want) {
		t.Fatal(got)
	}
	for i, name := range want {
		if !strings.HasSuffix(got[i], " "+name) {
			t.Errorf("want %s: %s", name, got[i])
		}
	}
}

func TestTheManualListsEverySetting(t *testing.T) {
	page, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range Settings() {
		if row := fmt.Sprintf("| %s | %s | %s", s.Name, s.Default, s.Meaning); !strings.Contains(strings.ReplaceAll(string(page), "`", ""), row) {
			t.Errorf("no row starts with %s", row)
		}
	}
}
