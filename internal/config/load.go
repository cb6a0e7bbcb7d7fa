package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"github.com/caarlos0/env/v11"
)

// Load reads the settings from environ, which is in the form of os.Environ, and those not set there
// from the file at dotenvPath, if there is one. The error has a line for each bad setting. It
// quotes no value, because a secret may have been pasted anywhere.
func Load(environ []string, dotenvPath string) (Config, error) {
	values, problems := gather(environ, dotenvPath)
	names := map[string]string{}
	for field := range reflect.TypeFor[Config]().Fields() {
		name := field.Tag.Get("env")
		names[field.Name] = name
		if field.Type != reflect.TypeFor[string]() {
			values[name] = strings.TrimSpace(values[name])
		}
		if bounds := field.Tag.Get("range"); bounds != "" && values[name] != "" && !within(values[name], bounds) {
			problems = append(problems, fmt.Errorf("%s must be a whole number from %s", name, bounds))
			delete(values, name)
		}
	}

	c, err := env.ParseAsWithOptions[Config](env.Options{Environment: values, FuncMap: parsers})
	all, _ := errors.AsType[env.AggregateError](err)
	for _, problem := range all.Errors {
		if bad, ok := errors.AsType[env.ParseError](problem); ok {
			problem = fmt.Errorf("%s %w", names[bad.Name], bad.Err)
		}
		problems = append(problems, problem)
	}

	c.LocalStorageDir = cmp.Or(c.LocalStorageDir, filepath.Join(c.DataDir, "files"))
	c.IntegrityCredentialsFile = cmp.Or(c.IntegrityCredentialsFile, c.PlayCredentialsFile)
	if err := errors.Join(append(problems, c.settleBucket(values), checkPaths(values))...); err != nil {
		return Config{}, err
	}
	return c, nil
}

func within(text, bounds string) bool {
	var low, high int
	_, boundsErr := fmt.Sscanf(bounds, "%d to %d", &low, &high)
	n, err := strconv.Atoi(text)
	return boundsErr == nil && err == nil && low <= n && n <= high
}

// settleBucket checks the S3 settings against each other, and fills in BucketUseSSL.
func (c *Config) settleBucket(values map[string]string) error {
	if c.BucketEndpoint == "" {
		return nil
	}
	var keys, ssl error
	if c.BucketAccessKey == "" || c.BucketSecretKey == "" {
		keys = errors.New("BUCKET_ACCESS_KEY and BUCKET_SECRET_KEY must both be set, since BUCKET_ENDPOINT is")
	}
	scheme, _, isURL := strings.Cut(strings.ToLower(values["BUCKET_ENDPOINT"]), "://")
	host, _, _ := splitHost(string(c.BucketEndpoint))
	addr, _ := netip.ParseAddr(host)
	implied := scheme == "https" || !isURL && host != "localhost" && !addr.IsLoopback()
	if values["BUCKET_USE_SSL"] == "" {
		c.BucketUseSSL = implied
	} else if isURL && c.BucketUseSSL != implied {
		ssl = fmt.Errorf("BUCKET_USE_SSL must be %t or unset, since BUCKET_ENDPOINT starts with %s://", implied, scheme)
	}
	return errors.Join(keys, ssl)
}

// checkPaths refuses what only a shell expands, lest the data land in a folder named "~".
func checkPaths(values map[string]string) error {
	var problems []error
	for _, setting := range Settings() {
		isPath := strings.HasSuffix(setting.Name, "_DIR") || strings.HasSuffix(setting.Name, "_FILE")
		if isPath && strings.IndexAny(values[setting.Name], "~$") == 0 {
			problems = append(problems, fmt.Errorf("%s must be a path written out: ~ and $NAME are not expanded", setting.Name))
		}
	}
	return errors.Join(problems...)
}
