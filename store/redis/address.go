package redis

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/rueidis"
)

// errAddress quotes nothing, because an address may hold a password.
var errAddress = errors.New("REDIS_ADDR is not host:port, a comma-separated list of them, or a redis:// or " +
	"rediss:// URL (in which a password's special characters are percent-encoded)")

var (
	nextURL = regexp.MustCompile(`(?i),\s*rediss?://([^/?#]*@)?`)
	// addressParts are the scheme, the credentials, the hosts and the rest.
	addressParts = regexp.MustCompile(`(?i)^(rediss?://)?([^/?#]*@)?([^/?#]+)([/?][^#]*)?$`)
	hostName     = regexp.MustCompile(`^[\w.:%-]+$`)
)

// parseAddress reads every form of REDIS_ADDR. A database in the URL outranks db.
func parseAddress(address string, db int) (rueidis.ClientOption, error) {
	var none rueidis.ClientOption
	parts := addressParts.FindStringSubmatch(nextURL.ReplaceAllString(strings.TrimSpace(address), ","))
	if parts == nil {
		return none, errAddress
	}
	hosts := strings.FieldsFunc(parts[3], func(r rune) bool { return r == ',' || r == ' ' })
	if len(hosts) == 0 {
		return none, errAddress
	}
	first := cmp.Or(parts[1], "redis://") + parts[2] + hosts[0] + parts[4]
	option, err := rueidis.ParseURL(first)
	if err != nil {
		return none, errAddress
	}
	for _, host := range hosts[1:] {
		further, err := rueidis.ParseURL("redis://" + host)
		if err != nil {
			return none, errAddress
		}
		option.InitAddress = append(option.InitAddress, further.InitAddress...)
	}
	for _, hostPort := range option.InitAddress {
		host, port, _ := net.SplitHostPort(hostPort)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !hostName.MatchString(host) {
			return none, errAddress
		}
	}
	if option.SelectDB = cmp.Or(option.SelectDB, db); option.SelectDB < 0 {
		return none, errors.New("REDIS_DB is negative")
	}
	if option.TLSConfig != nil && len(option.InitAddress) > 1 {
		option.TLSConfig.ServerName = "" // each server answers to its own name
	}

	// Sentinels are given the master's credentials, unless they have their own.
	option.Sentinel.Username, option.Sentinel.Password = option.Username, option.Password
	_, rawQuery, _ := strings.Cut(parts[4], "?")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return none, errAddress
	}
	if query.Has("sentinel_password") {
		option.Sentinel.Username, option.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	}
	return option, nil
}
