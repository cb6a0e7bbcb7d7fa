// Package cli is the relay's command line: it reads arguments and settings, and leaves the work to
// packages relay, check, importer and operator.
package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"wiltkey-relay/internal/config"
)

const dotenv = ".env"

// Main runs the command in os.Args, and returns the exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals()...)
	defer stop()
	root := &cobra.Command{
		Use: "wiltkey-relay", Short: "A relay for the WiltKey messenger. Without a command, it serves.", Version: versionName(),
		RunE: serve, SilenceErrors: true, SilenceUsage: true,
	}
	root.AddCommand(checkCommand(), importCommand())
	root.AddCommand(operatorCommands()...)
	root.CompletionOptions.HiddenDefaultCmd = true
	listSettingsInHelp(root)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// stopSignals include the hang-up of a closed terminal, except under nohup.
func stopSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

func loadSettings() (config.Config, error) { return config.Load(os.Environ(), dotenv) }

func newLog() *slog.Logger { return slog.New(slog.NewTextHandler(os.Stderr, nil)) }
