package google

import (
	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/config"
)

// Fault is a setting that cannot be used.
type Fault struct {
	Setting, Fix string
	Err          error
}

// FromSettings loads the key files that the settings name. It returns a client or else all faults,
// and contacts nobody.
func FromSettings(c *config.Config, clock clockwork.Clock) (*Client, []Fault) {
	var faults []Fault
	load := func(setting, path string) *Account {
		if path == "" {
			return nil
		}
		account, err := LoadAccount(path)
		if err != nil {
			faults = append(faults, Fault{setting, "set " + setting + " to the path of a service account's JSON key", err})
		}
		return account
	}
	o := Options{Play: load("PLAY_CREDENTIALS_FILE", c.PlayCredentialsFile), PackageName: c.PlayPackageName, Clock: clock}
	if c.IntegrityCredentialsFile != c.PlayCredentialsFile {
		o.Integrity = load("INTEGRITY_CREDENTIALS_FILE", c.IntegrityCredentialsFile)
	}
	o.FCM = load("FCM_CREDENTIALS_FILE", c.FCMCredentialsFile)

	// New judges the FCM account and the package name. Trying one alone tells which is at fault.
	if _, err := New(Options{FCM: o.FCM}); err != nil {
		faults, o.FCM = append(faults, Fault{"FCM_CREDENTIALS_FILE", "set FCM_CREDENTIALS_FILE to a key file as Google gave it out", err}), nil
	}
	client, err := New(o)
	if err != nil {
		faults = append(faults, Fault{"PLAY_PACKAGE_NAME", "set PLAY_PACKAGE_NAME to the app's package name, or leave it out", err})
	}
	if faults != nil {
		return nil, faults
	}
	return client, nil
}
