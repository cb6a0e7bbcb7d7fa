package cli

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"wiltkey-relay/internal/check"
	"wiltkey-relay/internal/machine"
)

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check [URL]",
		Short: "Check the settings and services, or the relay at URL",
		Long: `Without a URL, check the settings, the data folder and each configured service.
This changes nothing, and the relay may be running.

With a URL, use that relay as a phone would: log in, send a message and a file,
upload 50 MB, and see whether the proxy forwards your address. The identity for
this is kept in your cache folder, so that only the first run takes a device token.

The exit status is 1 if a check fails, and 0 if there are only warnings.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				var opts check.Options
				if cache, err := os.UserCacheDir(); err == nil {
					opts.IdentityDir = filepath.Join(cache, "wiltkey-relay")
				}
				return check.Live(cmd.Context(), cmd.OutOrStdout(), args[0], opts)
			}
			limits, err := machine.Read()
			if err != nil {
				return err
			}
			return check.Setup(cmd.Context(), cmd.OutOrStdout(), os.Environ(), dotenv, limits)
		},
	}
}
