//go:build linux

// Bench measures the relay beside NATS and beside the floor, a bare epoll copier. Each server has
// one core and the load another, and every delivery is checked.
//
//	go run ./bench [flags] [workload…]
//	go run ./bench chaos|siege|soak [flags]
//	go run ./bench wide [flags] [case…]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"wiltkey-relay/bench/chaos"
	"wiltkey-relay/bench/siege"
	"wiltkey-relay/bench/soak"
	"wiltkey-relay/bench/wide"
)

// subcommands are what the first argument may name in place of flags and workloads.
var subcommands = map[string]func(args []string) error{
	"floor": serveFloor,
	"chaos": untilInterrupted(chaos.Main),
	"siege": untilInterrupted(siege.Main),
	"soak":  untilInterrupted(soak.Main),
	"wide":  untilInterrupted(wide.Main),
}

func main() {
	command, args := benchmark, os.Args[1:]
	if len(args) > 0 && subcommands[args[0]] != nil {
		command, args = subcommands[args[0]], args[1:]
	}
	if err := command(args); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// interruptible returns a context that ends on the signals that would otherwise skip the clean-up.
func interruptible() (context.Context, context.CancelFunc) {
	signal.Ignore(syscall.SIGPIPE)
	return signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
}

func untilInterrupted(command func(context.Context, []string) error) func([]string) error {
	return func(args []string) error {
		ctx, cancel := interruptible()
		defer cancel()
		return command(ctx, args)
	}
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format, args...) }
