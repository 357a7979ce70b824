package main

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"
)

func (b *bench) redis() error {
	store, err := b.start("redis-server", func(address, dir string) ([]string, error) {
		_, port, err := net.SplitHostPort(address)
		return []string{"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", dir}, err
	})
	if err != nil {
		return err
	}
	local, err := b.startWithEverything("in memory", "")
	if err != nil {
		return err
	}
	shared, err := b.startWithEverything("with Redis", "redis redis://"+store.address)
	if err != nil {
		return err
	}

	heading([]server{local, shared})
	overItsRate := func(i int) request { return intruder(2 * i) }
	start := time.Now()
	if err := b.compare(workload{"flood over its rate", local, overItsRate, 1}, []server{shared}); err != nil {
		return err
	}
	client := redis.NewClient(&redis.Options{Addr: store.address})
	defer client.Close()
	fmt.Printf("\nRedis in those %.0f s of one crawler under a 10 s delay: evalsha %.20s\n",
		time.Since(start).Seconds(), client.InfoMap(b.ctx, "commandstats").Item("Commandstats", "cmdstat_evalsha"))

	var micros [2][]float64
	for i := range 10000 {
		start := time.Now()
		if status, _, err := searchEngine(i/2).send(http.DefaultClient, []server{local, shared}[i%2]); err != nil || status != http.StatusOK {
			return fmt.Errorf("an admitted crawler got %d: %w", status, err)
		}
		micros[i%2] = append(micros[i%2], float64(time.Since(start))/float64(time.Microsecond))
	}
	fmt.Printf("Median latency of an admitted crawler's request: %.0f µs in memory, %.0f µs with Redis\n", quantile(micros[0], 0.5), quantile(micros[1], 0.5))
	return nil
}
