//go:build linux

// Package soak keeps a relay under light load with churn, and judges whether its memory, descriptors
// and data folder stay flat.
package soak

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"wiltkey-relay/bench/chaos/crowd"
	"wiltkey-relay/bench/chaos/history"
	"wiltkey-relay/bench/stage"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

const (
	users     = 100
	rate      = 200 // messages a second
	fileEvery = 1000
	// A mishap befalls a share of the users at every beat, and lasts for up to longestMishap.
	beat          = 500 * time.Millisecond
	share         = 0.03
	longestMishap = 10 * time.Second
	samples       = 60
)

// Options describe a run.
type Options struct {
	stage.Options
	Seed   uint64
	Length time.Duration
}

// Result is what a run found.
type Result struct {
	Samples []Sample `json:"samples"`
	Trends  []Trend  `json:"trends"`
	// Cores is the relay's use of the processor.
	Cores    float64         `json:"cores"`
	Posts    int             `json:"rest_posts"`
	Delivery history.Verdict `json:"delivery"`
}

func (r Result) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n%d REST posts; the relay used %.2f cores\n\n", r.Delivery, r.Posts, r.Cores)
	for _, trend := range r.Trends {
		fmt.Fprintln(&text, trend)
	}
	return text.String()
}

func (r Result) failure() (err error) {
	for _, trend := range r.Trends {
		if !trend.Flat {
			err = errors.Join(err, fmt.Errorf("not flat: %s", trend.Name))
		}
	}
	if n := r.Delivery.Total(); n > 0 {
		err = errors.Join(err, fmt.Errorf("%d breaches of the delivery rules", n))
	}
	return err
}

// Main is the soak subcommand.
func Main(ctx context.Context, args []string) error {
	var o Options
	flags := o.Flags("soak")
	flags.Uint64Var(&o.Seed, "seed", 1, "what the churn is drawn from")
	minutes := flags.Float64("minutes", 20, "how long to run; the first quarter is for warming up")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("soak takes only flags, not %q", flags.Arg(0))
	}
	o.Length = time.Duration(*minutes * float64(time.Minute))
	result, err := Run(ctx, o)
	if err != nil {
		return err
	}
	return errors.Join(o.Print(result), result.failure())
}

// Run soaks a fresh relay. An error means that the run could not be finished.
func Run(ctx context.Context, o Options) (r Result, err error) {
	if o.Length < 4*beat {
		return r, fmt.Errorf("a soak takes at least %s", 4*beat)
	}
	s, err := stage.Open(ctx, o.Options)
	if err != nil {
		return r, err
	}
	defer s.Close()
	node := s.Node("relay")
	defer node.Kill()
	if err := node.Start(ctx); err != nil {
		return r, err
	}
	phones, err := crowd.Gather(ctx, crowd.Options{Seed: o.Seed, Users: users, Nodes: []*stage.Node{node}, Rate: rate, FileEvery: fileEvery})
	if err != nil {
		return r, err
	}
	if err = r.churn(ctx, o, node, phones); err == nil {
		err = phones.Drain(ctx, 15*time.Second)
	}
	record := phones.Disperse()
	if err != nil {
		return r, err
	}
	r.Delivery, r.Trends = history.Check(record), trends(r.Samples)
	_, err = node.Stop(ctx)
	return r, err
}

func (r *Result) churn(ctx context.Context, o Options, node *stage.Node, phones *crowd.Crowd) error {
	phones.Allow(math.MaxInt32)
	poller := client.NewIdentity()
	var readings []Sample
	start, every := time.Now(), o.Length/samples
	for i := 0; time.Since(start) < o.Length || len(r.Samples) < minSamples; i++ {
		phones.Strike(crowd.Mishaps[i%len(crowd.Mishaps)], share, longestMishap)
		if _, err := phones.Sent(); err != nil || !stage.Sleep(ctx, beat) {
			return errors.Join(err, ctx.Err())
		}
		// Measuring goes first, since it explains a relay that has died.
		usage, err := node.Usage()
		if err != nil {
			return err
		}
		reading := Sample{Seconds: time.Since(start).Seconds(), RSS: usage.RSS, Disk: folderSize(node.DataDir())}
		if reading.Descriptors, err = node.Descriptors(); err != nil {
			return err
		}
		if readings = append(readings, reading); reading.Seconds >= every.Seconds()*float64(len(r.Samples)+1) {
			sample := mean(readings)
			r.Samples, r.Cores, readings = append(r.Samples, sample), usage.CPU.Seconds()/sample.Seconds, nil
			o.Sayf("%s", sample)
		}
		if err := useREST(ctx, node, poller, i); err != nil {
			return fmt.Errorf("REST: %w", err)
		}
		r.Posts++
	}
	return nil
}

// useREST posts to a user who is away, and has them ask for their queue's status and fetch the post.
func useREST(ctx context.Context, node *stage.Node, who *client.Identity, number int) error {
	envelope, id, now := fmt.Sprint("post ", number), who.ID.String(), time.Now().Unix()
	if err := node.Post(ctx, who, envelope); err != nil {
		return err
	}
	if who.Token != "" {
		path := fmt.Sprintf("/api/v1/queue/status?id=%s&pubkey=%s&timestamp=%d&sig=%s", id, who.Pubkey(), now, who.Sign(proto.QueueStatusText(id, now)))
		status, err := node.Get(ctx, path, http.Header{"X-Device-Token": {who.Token}})
		if err != nil || !strings.Contains(string(status), `"has_payload":true`) {
			return errors.Join(err, fmt.Errorf("with a post waiting, the status is %q", status))
		}
	}
	conn, err := node.Join(ctx, who)
	if err != nil {
		return err
	}
	defer conn.Close()
	for {
		m, err := conn.Next(longestMishap)
		if err != nil {
			return fmt.Errorf("%s has not come: %w", envelope, err)
		}
		if m.Envelope == envelope {
			return conn.Sync(longestMishap) // which answers the ping behind the mail
		}
	}
}

func folderSize(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil { // files come and go meanwhile
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
