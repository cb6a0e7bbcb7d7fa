// Command wiltkey-relay is a relay for the WiltKey messenger: a blind mailbox that passes encrypted
// envelopes on, holds them for absent users, and forgets them.
package main

import (
	"os"

	"wiltkey-relay/internal/cli"
)

func main() { os.Exit(cli.Main()) }
