package cli

import "flag"

// Property tests are seeded unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }
