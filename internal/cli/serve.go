package cli

import (
	"errors"
	"os"

	"github.com/jonboulle/clockwork"
	"github.com/spf13/cobra"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/machine"
	"wiltkey-relay/internal/relay"
)

func serve(cmd *cobra.Command, _ []string) error {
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
