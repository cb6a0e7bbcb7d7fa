package cli

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/jonboulle/clockwork"
	"github.com/spf13/cobra"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/internal/relay"
)

func serve(cmd *cobra.Command, _ []string) error {
	signal.Ignore(syscall.SIGPIPE) // or a log whose reader has gone would end the relay with mail unstored
	settings, err := loadSettings()
	if err != nil {
		return err
	}
	limits, err := machine.Read()
	if err != nil {
		return err
	}
	limits.TuneRuntime()
	log := newLog()
	r, err := relay.Start(relay.Options{Config: settings, Limits: limits, Clock: clockwork.NewRealClock(), Log: log, Version: versionName()})
	if err != nil {
		return err
	}
	for _, warning := range config.Misspelt(os.Environ(), dotenv) {
		log.Warn(warning)
	}
	go machine.ReleaseMemory(cmd.Context())

	select {
	case <-cmd.Context().Done():
	case err = <-r.Failed():
	}
	log.Info("stopping")
	return errors.Join(err, r.Stop())
}
