// Command wiltkey-relay is a relay for the WiltKey messenger: a blind mailbox that passes encrypted
// envelopes on, holds them for absent users, and forgets them.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/jonboulle/clockwork"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/internal/relay"
)

const dotenv = ".env"

func main() {
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	settings, err := config.Load(os.Environ(), dotenv)
	if err != nil {
		return err
	}
	limits, err := machine.Read()
	if err != nil {
		return err
	}
	limits.TuneRuntime()
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	r, err := relay.Start(relay.Options{Config: settings, Limits: limits, Clock: clockwork.NewRealClock(), Log: log})
	if err != nil {
		return err
	}
	for _, warning := range config.Misspelt(os.Environ(), dotenv) {
		log.Warn(warning)
	}
	go machine.ReleaseMemory(ctx)

	select {
	case <-ctx.Done():
	case err = <-r.Failed():
	}
	log.Info("stopping")
	return errors.Join(err, r.Stop())
}
