package redis

import (
	"fmt"
	"strings"
	"testing"
)

// Addresses are only parsed here, never dialled.
var addresses = map[string]string{
	"cache:6380":                                     "[cache:6380] db2",
	" cache\r\n":                                     "[cache:6379] db2",
	"a:1, b:2,[::1]:3,":                              "[a:1 b:2 [::1]:3] db2",
	"redis://cache/5":                                "[cache:6379] db5",
	"REDISS://me:p%40ss,x@cache:1":                   "[cache:1] db2 me:p@ss,x tls=cache",
	"rediss://:pw@a:1,b:2":                           "[a:1 b:2] db2 :pw tls=",
	"redis://:pw@a:1, redis://:pw@b:2":               "[a:1 b:2] db2 :pw",
	"redis://a:1?addr=b:2":                           "[a:1 b:2] db2",
	"a:1,b:2?master_set=m":                           "[a:1 b:2] db2 m=",
	"redis://:pw@a:1?master_set=m":                   "[a:1] db2 :pw m=pw",
	"redis://:pw@a?master_set=m&sentinel_password=s": "[a:6379] db2 :pw m=s",

	"": "", ",": "", "redis://": "", "http://a:1": "", "a:port": "", "a:70000": "", "a:0": "", "a:1/x": "",
	"redis://:secret/x@a:1": "", "redis://:secret%zz@a:1": "", "redis://:secret#x@a:1": "", "redis://:secret?x@a:1": "",
}

func TestParseAddress(t *testing.T) {
	for address, want := range addresses {
		option, err := parseAddress(address, 2)
		got := fmt.Sprintf("%v db%d", option.InitAddress, option.SelectDB)
		if option.Password != "" {
			got += " " + option.Username + ":" + option.Password
		}
		if option.TLSConfig != nil {
			got += " tls=" + option.TLSConfig.ServerName
		}
		if option.Sentinel.MasterSet != "" {
			got += " " + option.Sentinel.MasterSet + "=" + option.Sentinel.Password
		}
		if err != nil {
			if got = ""; strings.Contains(err.Error(), "secret") {
				t.Errorf("%q: the error shows the password: %v", address, err)
			}
		}
		if got != want {
			t.Errorf("%q: got %q (%v), want %q", address, got, err, want)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	for address := range addresses {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		if option, err := parseAddress(address, 0); err == nil && len(option.InitAddress) == 0 {
			t.Fatal("neither a host nor an error")
		}
	})
}
