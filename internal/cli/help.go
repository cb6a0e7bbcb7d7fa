package cli

import (
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"wiltkey-relay/internal/config"
)

// version is set by the linker in a release.
var version string

// versionName is the release's, or else what Go recorded of the source.
func versionName() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// listSettingsInHelp adds the settings to the help of root, and not to that of its commands.
func listSettingsInHelp(root *cobra.Command) {
	usual := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		usual(cmd, args)
		if cmd != root {
			return
		}
		var text strings.Builder
		fmt.Fprintf(&text, "\nSettings, all optional, from the environment and then from %s in the working folder:\n", dotenv)
		for _, s := range config.Settings() {
			fmt.Fprintf(&text, "  %s (default: %s)\n      %s\n", s.Name, s.Default, s.Meaning)
		}
		fmt.Fprint(cmd.OutOrStdout(), text.String())
	})
}
