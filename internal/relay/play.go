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
	if r.play.google, err = r.newGoogleClient(); err != nil {
		return err
	}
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

func (r *Relay) newGoogleClient() (*google.Client, error) {
	var failed error
	load := func(setting, path string) *google.Account {
		if path == "" {
			return nil
		}
		account, err := google.LoadAccount(path)
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("%s: %w", setting, err))
		}
		return account
	}
	c := &r.Config
	opts := google.Options{
		Play:      load("PLAY_CREDENTIALS_FILE", c.PlayCredentialsFile),
		Integrity: load("INTEGRITY_CREDENTIALS_FILE", c.IntegrityCredentialsFile),
		FCM:       load("FCM_CREDENTIALS_FILE", c.FCMCredentialsFile),

		PackageName: c.PlayPackageName, Clock: r.Clock,
	}
	if failed != nil {
		return nil, failed
	}
	// New judges the FCM account and the package name. Trying one alone tells which is at fault.
	if _, err := google.New(google.Options{FCM: opts.FCM}); err != nil {
		return nil, fmt.Errorf("FCM_CREDENTIALS_FILE: %w", err)
	}
	client, err := google.New(opts)
	if err != nil {
		return nil, fmt.Errorf("PLAY_PACKAGE_NAME: %w", err)
	}
	return client, nil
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
