package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"wiltkey-relay/internal/config"
	"wiltkey-relay/internal/operator"
	"wiltkey-relay/proto"
)

// maxIDs keeps a request well inside the socket's limit on headers.
const maxIDs = 5000

func operatorCommands() []*cobra.Command {
	key := &cobra.Command{
		Use: "key", Short: "Print the relay's public key, in hex", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return operate(cmd, operator.Request{Command: operator.Key})
		},
	}
	return []*cobra.Command{
		key, topCommand(), backupCommand(), restoreCommand(),
		identityCommand(operator.Allow, "Admit identities to a relay with WK_ENROLMENT=closed"),
		identityCommand(operator.Block, "Close the sockets of identities, and refuse their logins and mail"),
		identityCommand(operator.Unblock, "Lift the block on identities"),
		identityCommand(operator.Purge, "Delete all that identities have stored, have sent or have waiting"),
	}
}

func identityCommand(command operator.Command, short string) *cobra.Command {
	return &cobra.Command{
		Use: string(command) + " ID...", Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err != nil {
				return err
			}
			return operate(cmd, operator.Request{Command: command, IDs: ids})
		},
	}
}

func topCommand() *cobra.Command {
	request := operator.Request{Command: operator.Top}
	cmd := &cobra.Command{
		Use: "top", Short: "List who holds the most storage", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if request.Count < 1 {
				return errors.New("--count must be at least 1")
			}
			return operate(cmd, request)
		},
	}
	cmd.Flags().IntVarP(&request.Count, "count", "n", 20, "how many to list")
	return cmd
}

// parseIDs reads ids as people paste them: in either case, in quotes, in lists, or broken up by spaces.
func parseIDs(args []string) (ids []proto.ID, err error) {
	const digits = 2 * len(proto.ID{})
	words := strings.Fields(strings.NewReplacer(",", " ", `"`, " ", "'", " ").Replace(strings.Join(args, " ")))
	var text string
	for i, word := range words {
		if text += word; len(text) < digits && i+1 < len(words) && len(text)+len(words[i+1]) <= digits {
			continue
		}
		id, ok := proto.ParseID([]byte(text))
		switch {
		case !ok:
			return nil, fmt.Errorf("%q is no user id: an id is %d hex digits (0-9, a-f), and this has %d characters", text, digits, len([]rune(text)))
		case len(ids) == maxIDs:
			return nil, fmt.Errorf("give at most %d ids at a time", maxIDs)
		case !slices.Contains(ids, id):
			ids = append(ids, id)
		}
		text = ""
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("give at least one user id, which is %d hex digits", digits)
	}
	return ids, nil
}

func operate(cmd *cobra.Command, request operator.Request) error {
	settings, exists, err := findRelay()
	switch {
	case err != nil:
		return err
	case exists, request.Command == operator.Key:
	case request.Command == operator.Allow:
		cmd.PrintErrf("%s holds no relay's data yet, so this begins a new relay there\n", dataDir(&settings))
	default:
		return noRelay(&settings)
	}
	return send(cmd, settings, request, nil, cmd.OutOrStdout())
}

func findRelay() (settings config.Config, exists bool, err error) {
	if settings, err = loadSettings(); err == nil {
		exists, err = operator.Exists(&settings)
	}
	return settings, exists, err
}

func noRelay(settings *config.Config) error {
	return fmt.Errorf("%s holds no relay's data: run this where the relay runs, or with its WK_DATA_DIR or POSTGRES_URL", dataDir(settings))
}

func dataDir(settings *config.Config) string {
	if dir, err := filepath.Abs(settings.DataDir); err == nil {
		return dir
	}
	return settings.DataDir
}

func send(cmd *cobra.Command, settings config.Config, request operator.Request, in io.Reader, out io.Writer) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	return operator.Send(cmd.Context(), settings, request, in, out, log)
}
