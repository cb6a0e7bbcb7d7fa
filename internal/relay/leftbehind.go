package relay

import (
	"context"
	"strings"
	"time"

	"wiltkey-relay/internal/importer"
)

// lookTime bounds the search for an original's data.
const lookTime = 30 * time.Second

// checkLeftBehind refuses settings that would strand data, and points out an original relay's.
// Only the second asks a service, so it runs in the background.
func (r *Relay) checkLeftBehind() error {
	if err := importer.CheckDataDir(r.ctx, &r.Config); err != nil {
		return err
	}
	r.background.Go(func() {
		if r.state.DB.Ready(r.ctx) != nil {
			return
		}
		ctx, cancel := context.WithTimeout(r.ctx, lookTime)
		defer cancel()
		if places, _ := importer.Waiting(ctx, &r.Config, r.state); len(places) > 0 { // The database logs its own failures.
			r.Log.Warn("found an original relay's data that has not been imported; to keep its tokens and mail, "+
				"stop this relay and run `wiltkey-relay import`", "in", strings.Join(places, ", "))
		}
	})
	return nil
}
