package relay

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"wiltkey-relay/internal/admin"
	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/operator"
)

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
