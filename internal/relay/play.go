package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"wiltkey-relay/internal/google"
	"wiltkey-relay/internal/play"
	"wiltkey-relay/internal/push"
	"wiltkey-relay/internal/sidecar"
	"wiltkey-relay/internal/stories"
)

// playPart is Plus, attestation, push and stories.
type playPart struct {
	google *google.Client
	pusher *push.Pusher // nil without FCM
}

func (r *Relay) preparePlay() (err error) {
	client, faults := google.FromSettings(&r.Config, r.Clock)
	for _, fault := range faults {
		err = errors.Join(err, fmt.Errorf("%s: %w", fault.Setting, fault.Err))
	}
	if err != nil {
		return err
	}
	r.play.google = client
	r.onStopDo(r.play.google.Close)
	if r.play.google.CanPush() {
		r.play.pusher = push.New(push.Options{
			Google: r.play.google, Tokens: r.pushTokens(), Counter: r.state.Counter, TellSender: r.Config.PushSender, Clock: r.Clock, Log: r.Log,
		})
		r.routerOptions.Waker = r.play.pusher
		r.runPusher()
	}
	return nil
}

// runPusher outlasts the router, which stores unconfirmed mail as it closes.
func (r *Relay) runPusher() {
	const lastPushesTime = 2 * time.Second
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.play.pusher.Run(ctx) })
	r.onStopDo(func() {
		defer cancel()
		defer time.AfterFunc(lastPushesTime, cancel).Stop()
		r.play.pusher.Finish()
		running.Wait()
	})
}

func (r *Relay) startPlay() error {
	s := r.state
	checks := play.New(play.Options{
		Google: r.play.google, Devices: s.DB, Purchases: s.DB, Certificates: s.DB, Counter: s.Counter,
		SigningKey: s.Keys.Signing, Refresh: r.router.Refresh, Clock: r.Clock, Log: r.Log,
	})
	r.hubOptions.Stories = stories.New(stories.Options{Store: s.DB, Blobs: s.Blobs, Files: r.files, Counter: s.Counter, Clock: r.Clock})
	r.routes = append(r.routes, sidecar.PlayRoutes(checks)...)
	r.routes = append(r.routes, sidecar.PushRoutes(r.play.pusher, s.DB)...)
	r.routes = append(r.routes, sidecar.SocialRoutes(r.hubOptions.Stories, checks)...)
	return nil
}
