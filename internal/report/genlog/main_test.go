package main

import (
	"bytes"
	"os"
	"testing"

	"github.com/caddyrobots/caddy-robots/internal/accesslog"
)

func TestBothFormatsHoldTheSameRequests(t *testing.T) {
	var sums [2]int64
	for i, json := range []bool{false, true} {
		var log bytes.Buffer
		if err := generate(&log, settings{lines: 3000, days: 2, json: json, unique: true}); err != nil {
			t.Fatal(err)
		}
		logs, _ := accesslog.Open([]string{"-"}, &log)
		distinct := map[string]bool{}
		_, err := logs.Read(func(batch []*accesslog.Entry) error {
			for _, e := range batch {
				distinct[e.URI], distinct[e.Client.String()] = true, true
				sums[i] += e.Bytes
			}
			return nil
		})
		if err != nil || len(distinct) != 2*3000 {
			t.Errorf("json %t: %d distinct URIs and addresses, %v", json, len(distinct), err)
		}
	}
	if sums[0] != sums[1] {
		t.Errorf("bytes: %v", sums)
	}
}

func TestTheSampleSaysWhatItIs(t *testing.T) {
	sample, err := os.ReadFile("../../../testdata/sample-access.log")
	if err != nil || !bytes.HasPrefix(sample, []byte("# A generated sample")) || bytes.Count(sample, []byte("\n")) != 1+sampleSettings.lines {
		t.Errorf("run genlog again for testdata/sample-access.log: %v", err)
	}
}
