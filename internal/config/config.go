// Package config reads the relay's settings from the environment and a .env file.
package config

import (
	"cmp"
	"crypto/ed25519"
	"net/netip"
	"reflect"
)

// Config is every setting, checked and with its default filled in. It holds secrets, so it is not
// for logs.
//
// Its tags are the one source of names, defaults and help. "unset" describes a default that is no
// fixed value, and "range" bounds an integer.
type Config struct {
	Port           int            `env:"PORT" envDefault:"8090" range:"1 to 65535" help:"The port for the app: WebSocket and REST"`
	Bind           Host           `env:"WK_BIND" unset:"all addresses" help:"The IP address or host name to listen on"`
	AdminAddr      ListenAddr     `env:"WK_ADMIN_ADDR" envDefault:"127.0.0.1:8091" help:"Where metrics and the status page are served, or off"`
	TrustedProxies []netip.Prefix `env:"WK_TRUSTED_PROXIES" envDefault:"127.0.0.0/8,::1" help:"Proxies that may name the client's address: IP addresses or CIDR ranges, with commas between, or none"`
	// MaxSockets is 0 if unset.
	MaxSockets     int `env:"WK_MAX_SOCKETS" unset:"what descriptors and memory allow" range:"1 to 1000000000" help:"Sockets at once; further clients get 503"`
	HTTPRatePerMin int `env:"WK_HTTP_RATE_PER_MIN" envDefault:"60" range:"1 to 1000000000" help:"REST requests a minute from one address"`

	DataDir         string `env:"WK_DATA_DIR" envDefault:"./wiltkey-data" help:"The folder for the relay's data"`
	LocalStorageDir string `env:"WK_LOCAL_STORAGE_DIR" unset:"files in the data folder" help:"The folder for file bodies"`
	// MaxStorage is 0 if unset.
	MaxStorage Size `env:"WK_MAX_STORAGE" unset:"what keeps 10% of the disk free" help:"Room for mail, files and stories together, such as 5GB"`

	RedisAddr      RedisAddr   `env:"REDIS_ADDR" help:"Redis, for queued mail and counters: host:port, several with commas between, or a redis:// or rediss:// URL"`
	RedisDB        int         `env:"REDIS_DB" envDefault:"0" range:"0 to 1000000" help:"The Redis database's number"`
	HighRAMPercent int         `env:"HIGH_RAM_THRESHOLD_PERCENT" envDefault:"80" range:"0 to 100" help:"The memory use, in percent, from which mail is queued in SQL instead of Redis"`
	PostgresURL    PostgresURL `env:"POSTGRES_URL" help:"Postgres, in place of the embedded SQLite"`

	BucketEndpoint  Endpoint `env:"BUCKET_ENDPOINT" help:"An S3 service for file bodies: host, host:port or a URL"`
	BucketAccessKey string   `env:"BUCKET_ACCESS_KEY" help:"The S3 access key"`
	BucketSecretKey string   `env:"BUCKET_SECRET_KEY" help:"The S3 secret key"`
	BucketName      string   `env:"BUCKET_NAME" envDefault:"wiltkey-files" help:"The bucket, which the relay creates if need be"`
	BucketUseSSL    bool     `env:"BUCKET_USE_SSL" unset:"true, except for a loopback or http:// endpoint" help:"Whether S3 is reached over TLS"`

	Enrolment          Enrolment     `env:"WK_ENROLMENT" envDefault:"open" help:"Who gets a device token: anyone (open), or only known and allowed identities (closed)"`
	IssuanceDifficulty int           `env:"WK_ISSUANCE_DIFFICULTY" envDefault:"5" range:"0 to 8" help:"Leading zero hex digits in a token's proof of work; each one is 16 times the work"`
	IssuanceDailyIP    int           `env:"WK_ISSUANCE_DAILY_IP" envDefault:"5" range:"1 to 1000000000" help:"Device tokens for one address in a UTC day"`
	ChallengeMode      ChallengeMode `env:"WK_CHALLENGE_MODE" envDefault:"off" help:"When a token takes a puzzle too: off, adaptive (after an address's first of the day) or always"`

	Plus                     Plus   `env:"WK_PLUS" envDefault:"verified" help:"Who has Plus: buyers whom Google confirms (verified), or everyone"`
	PlayCredentialsFile      string `env:"PLAY_CREDENTIALS_FILE" help:"A Google service account's JSON file, for checking Plus"`
	IntegrityCredentialsFile string `env:"INTEGRITY_CREDENTIALS_FILE" unset:"PLAY_CREDENTIALS_FILE" help:"A Google service account's JSON file, for Play Integrity"`
	FCMCredentialsFile       string `env:"FCM_CREDENTIALS_FILE" help:"A Google service account's JSON file, for push"`
	PlayPackageName          string `env:"PLAY_PACKAGE_NAME" envDefault:"xyz.artfacility.wiltkey" help:"The app's package name on Google Play"`
	PushSender               bool   `env:"WK_PUSH_SENDER" envDefault:"false" help:"Whether a push tells Google the sender and content type, which the app needs to honour muted chats"`

	// AttestationKey is nil if unset.
	AttestationKey ed25519.PrivateKey `env:"RELAY_ATTESTATION_KEY" unset:"made at the first start" help:"The relay's Ed25519 private key, as 128 hex digits"`
	BridgePeers    []Peer             `env:"WK_BRIDGE_PEERS" help:"Relays to exchange mail with: KEY or KEY@URL, with commas between"`
	TestMode       bool               `env:"WK_TEST_MODE" envDefault:"false" help:"Whether the relay tells apps that it is a test relay"`
}

// Setting describes one setting for people.
type Setting struct{ Name, Default, Meaning string }

// Settings lists every setting, related ones together.
func Settings() []Setting {
	var all []Setting
	for field := range reflect.TypeFor[Config]().Fields() {
		tag := field.Tag.Get
		all = append(all, Setting{tag("env"), cmp.Or(tag("envDefault"), tag("unset"), "none"), tag("help")})
	}
	return all
}
