package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"time"
)

const (
	backendWorkers = 4
	pageTime       = 50 * time.Millisecond
	// People arrive at random, this far apart on average.
	visitorGap = 100 * time.Millisecond
	// Each crawler keeps so many requests going, a network's round trip apart.
	crawlerConnections = 8
	roundTrip          = 20 * time.Millisecond
	scenarioTurn       = 10 * time.Second

	outcomePolicy = "robots {\ncrawl_delay 10\nblock category:ai-training\n}\n"
)

// greedyCrawlers ignore robots.txt: two banned, two over the delay, and a verified search engine.
var greedyCrawlers = []request{
	{"/a", gptbot, "198.51.100.1"}, {"/b", amazonbot, "198.51.100.2"}, {"/c", semrush, "198.51.100.3"},
	{"/d", "Mozilla/5.0 (compatible; QuuxBot/1.0; +https://quux.example/bot)", "198.51.100.4"}, searchEngine(0),
}

type scenario struct {
	name     string
	server   server
	crawlers []request
	millis   []float64
}

// outcome measures what people feel in front of a backend that is slow on purpose.
func (b *bench) outcome() error {
	workers := make(chan struct{}, backendWorkers)
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		workers <- struct{}{}
		time.Sleep(pageTime)
		<-workers
	}))
	defer backend.Close()
	proxy := "reverse_proxy " + backend.Listener.Addr().String()
	bare, err := b.startCaddy("bare", "", proxy)
	if err != nil {
		return err
	}
	module, err := b.startCaddy("module", "", outcomePolicy+proxy)
	if err != nil {
		return err
	}

	scenarios := []*scenario{
		{name: "No crawlers", server: bare},
		{name: "Crawlers, bare Caddy", server: bare, crawlers: greedyCrawlers},
		{name: "Crawlers, with robots", server: module, crawlers: greedyCrawlers},
	}
	for round := range b.rounds {
		for _, s := range scenarios {
			if err := s.play(b.ctx, uint64(round)); err != nil {
				return err
			}
		}
	}
	fmt.Printf("\n| People's latency (%d pages each) | Median | 99th percentile |\n|---|---|---|\n", len(scenarios[0].millis))
	for _, s := range scenarios {
		fmt.Printf("| %s | %.1f ms | %.1f ms |\n", s.name, quantile(s.millis, 0.5), quantile(s.millis, 0.99))
	}
	if b.chart == "" {
		return nil
	}
	return os.WriteFile(b.chart, chart(scenarios), 0o644)
}

// play runs one turn. With the same seed, people arrive at the same times.
func (s *scenario) play(ctx context.Context, seed uint64) (failure error) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}, Timeout: time.Minute}
	defer client.CloseIdleConnections()
	crawling, stop := context.WithCancel(ctx)
	var crawlers, people sync.WaitGroup
	defer crawlers.Wait()
	defer stop()
	for i := range crawlerConnections * len(s.crawlers) {
		crawlers.Go(func() {
			// Real crawlers' connections do not start in step.
			for pause := rand.N(2 * time.Second); crawling.Err() == nil; pause = roundTrip {
				time.Sleep(pause)
				_, _, _ = s.crawlers[i%len(s.crawlers)].send(client, s.server)
			}
		})
	}
	if s.crawlers != nil {
		time.Sleep(2 * time.Second)
	}

	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	for i := 0; i < int(scenarioTurn/visitorGap) && ctx.Err() == nil; i++ {
		time.Sleep(time.Duration(random.ExpFloat64() * float64(visitorGap)))
		people.Go(func() {
			start := time.Now()
			status, _, err := person(2*i).send(client, s.server)
			mu.Lock()
			defer mu.Unlock()
			if s.millis = append(s.millis, float64(time.Since(start))/float64(time.Millisecond)); status != http.StatusOK {
				failure = errors.Join(fmt.Errorf("%s: a person got %d", s.name, status), err)
			}
		})
	}
	people.Wait()
	return errors.Join(failure, ctx.Err())
}

func chart(scenarios []*scenario) []byte {
	const left, width, top, rowHeight = 180, 400, 62, 56
	longest := 0.0
	for _, s := range scenarios {
		longest = max(longest, quantile(s.millis, 0.99))
	}
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 %d" font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
<text x="16" y="28" font-size="16" font-weight="600">How long people wait for a page</text>
<text x="16" y="47" font-size="12" fill="#59636e">A backend with %d workers and %v a page; %d greedy crawlers on %d connections each</text>
`, top+rowHeight*len(scenarios)+4, backendWorkers, pageTime, len(greedyCrawlers), crawlerConnections)
	for i, s := range scenarios {
		y := top + i*rowHeight
		svg = fmt.Appendf(svg, "<text x=\"16\" y=\"%d\">%s</text>\n", y+26, s.name)
		for j, bar := range []struct {
			label, color string
			quantile     float64
		}{{"median", "#0969da", 0.5}, {"99th percentile", "#80b8f5", 0.99}} {
			millis := quantile(s.millis, bar.quantile)
			length := width * millis / longest
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%.0f" height="19" rx="2" fill="%s"/><text x="%.0f" y="%d" font-size="12">%.0f ms <tspan fill="#59636e">%s</tspan></text>`+"\n",
				left, y+j*22, length, bar.color, left+length+6, y+j*22+14, millis, bar.label)
		}
	}
	return append(svg, "</svg>\n"...)
}
