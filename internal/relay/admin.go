package relay

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"wiltkey-relay/internal/admin"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/operator"
	"wiltkey-relay/store"
)

// Version is what the admin port shows. The command line sets it before a relay starts.
var Version = "unknown"

type adminPart struct{ letters letterCount }

func (r *Relay) startAdmin() error {
	r.takeCommands()
	if r.Config.AdminAddr == "" {
		return nil
	}
	address := string(r.Config.AdminAddr)
	stop, err := admin.Listen(admin.Options{Addr: address, Health: r.health, Collect: r.collect, Log: r.Log})
	switch {
	case errors.Is(err, syscall.EADDRINUSE) && isDefault("WK_ADMIN_ADDR", address):
		// Whoever starts a second relay on another PORT has not asked for this one.
		r.Log.Warn("another program has the admin port, so this relay has no metrics or status page: set WK_ADMIN_ADDR", "address", address)
	case err != nil:
		return fmt.Errorf("WK_ADMIN_ADDR: %w", err)
	default:
		r.closers = slices.Insert(r.closers, 0, stop) // last, so that it answers throughout the stop
		r.Log.Info("status page", "url", "http://"+address)
	}
	return nil
}

func isDefault(name, value string) bool {
	return slices.ContainsFunc(config.Settings(), func(s config.Setting) bool { return s.Name == name && s.Default == value })
}

func (r *Relay) takeCommands() {
	o := &operator.Operator{State: r.state, DataDir: r.Config.DataDir, Router: r.router}
	if stop, err := o.Listen(); err != nil { // Some file systems have no sockets.
		r.Log.Warn("no socket can be made in WK_DATA_DIR, so commands such as block and backup cannot reach this relay", "error", err)
	} else {
		r.onStop(stop)
	}
	if r.Config.PostgresURL != "" {
		r.background.Go(func() { o.WatchBlocks(r.ctx, r.Clock) })
	}
}

func (r *Relay) health() admin.Health {
	s, database, used := r.state, "SQLite", r.state.DB.Used()
	if r.Config.PostgresURL != "" {
		database = "Postgres"
	}
	checks := []admin.Check{{Name: strings.ToLower(database), OK: s.DB.Healthy(), Vital: true, Fault: database + " is down: nobody can log in"}}
	if s.Redis != nil {
		used += s.Tiers.Stats().InRedis.Bytes
		checks = append(checks, admin.Check{Name: "redis", OK: s.Redis.Healthy(), Fault: "Redis is down: its mail waits, and new mail goes to SQL"})
	}
	if s.Bucket != nil {
		checks = append(checks, admin.Check{Name: "s3", OK: s.Bucket.Healthy(), Fault: "S3 is down: files cannot be sent or fetched"})
	}
	if node := r.cluster.node; node != nil {
		checks = append(checks, admin.Check{Name: "cluster", OK: node.Stats().Joined, Fault: "this node does not hear the others: mail between nodes goes through the store"})
	} else if r.bridge != nil { // In a cluster, the link may be another node's.
		links := r.bridge.Stats()
		checks = append(checks, admin.Check{Name: "bridge", OK: links.Linked >= links.Peers, Fault: "a bridge is down: mail for that relay waits here"})
	}
	return admin.Health{Stopping: r.ctx.Err() != nil, Checks: append(checks,
		admin.Check{Name: "storage", OK: !store.NearlyFull(used, s.MaxStorage()), Fault: "storage is at least 80% full: files and heavy senders are refused"},
		admin.Check{Name: "writes", OK: r.router.Stats().Stranded == 0, Fault: "the store fails to take accepted mail, which waits in memory"},
		admin.Check{Name: "sockets", OK: r.server.Stats().Sockets < int64(r.maxSockets()), Fault: "all sockets are taken: newcomers get 503"},
	)}
}
