package relay

import (
	"net"
	"net/netip"
	"path/filepath"
	"strconv"

	"github.com/dustin/go-humanize"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/state"
)

// announce writes the first line of the log.
func (r *Relay) announce() {
	dataDir, err := filepath.Abs(r.Config.DataDir)
	if err != nil {
		dataDir = r.Config.DataDir
	}
	r.Log.Info("starting", "listen", r.listenAddress(), "data", dataDir,
		"type_into_the_app", "http://"+net.JoinHostPort(reachableHost(r.Config.Bind), strconv.Itoa(r.Config.Port)))
}

// reachableHost is the likeliest name for this machine from a phone on its network.
func reachableHost(bind config.Host) string {
	if ip, err := netip.ParseAddr(string(bind)); bind != "" && (err != nil || !ip.IsUnspecified()) {
		return string(bind)
	}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	return "localhost"
}

func (r *Relay) reportLimits() {
	limits := []any{"loops", r.Limits.Cores, "max_sockets", r.maxSockets()}
	if storage := r.state.MaxStorage(); storage != state.Unlimited {
		limits = append(limits, "max_storage", humanize.IBytes(uint64(storage)))
	}
	if r.Config.Plus == config.PlusEveryone {
		limits = append(limits, "max_file", "50 MB")
	} else {
		limits = append(limits, "max_file", "5 MB without Plus; WK_PLUS=everyone allows all users 50 MB")
	}
	r.Log.Info("ready", limits...)
	if r.maxSockets() < r.Config.MaxSockets {
		r.Log.Warn("WK_MAX_SOCKETS needs a higher descriptor limit (ulimit -n, or LimitNOFILE)", "descriptors", r.Limits.Descriptors)
	}
	if r.state.MaxStorage() == 0 {
		r.Log.Warn("less than 10% of the disk is free, so no mail can be stored: make room, or set WK_MAX_STORAGE")
	}
}
