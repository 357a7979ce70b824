// Command bench measures this module beside bare Caddy, stock matchers and
// nginx, all on loopback. Run it from the top of a checkout; it needs wrk and
// nginx, and redis-server for the part on Redis.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	b := new(bench)
	parts := flag.String("parts", "throughput,redis,outcome", "the parts to run")
	flag.IntVar(&b.rounds, "rounds", 9, "turns that each server gets on each workload")
	flag.DurationVar(&b.turn, "turn", 2*time.Second, "the length of a turn, in whole seconds")
	flag.StringVar(&b.only, "workload", "", "run only this workload of the throughput part")
	flag.StringVar(&b.chart, "chart", "", "write the outcome as an SVG chart to this file")
	flag.Parse()

	var cancel context.CancelFunc
	b.ctx, cancel = signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	if b.dir, err = os.MkdirTemp("", "caddy-robots-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	b.caddy = filepath.Join(b.dir, "caddy")
	if out, err := exec.CommandContext(b.ctx, "go", "build", "-o", b.caddy, "./cmd/caddy").CombinedOutput(); err != nil {
		return fmt.Errorf("building Caddy: %w\n%s", err, out)
	}
	for name := range strings.SplitSeq(*parts, ",") {
		part := map[string]func() error{"throughput": b.throughput, "redis": b.redis, "outcome": b.outcome}[name]
		if part == nil {
			return fmt.Errorf("unknown part %q: expected throughput, redis or outcome", name)
		}
		err := part()
		if b.stopServers(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

type bench struct {
	ctx         context.Context
	dir, caddy  string
	rounds      int
	turn        time.Duration
	only, chart string
	running     []*exec.Cmd
}
