package simulation

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 0, "how many seeds to run for each workload; by default a few")
	excerpt   = flag.Int("history", 30, "how many events a failure prints")
)

func seeds() uint64 {
	switch {
	case *seedCount > 0:
		return *seedCount
	case testing.Short():
		return 3
	}
	return 30
}

func TestSimulation(t *testing.T) {
	for _, workload := range slices.Sorted(maps.Keys(workloads)) {
		t.Run(workload, func(t *testing.T) {
			t.Parallel()
			for i := range seeds() {
				seed := *firstSeed + i
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					if report := judge(run(t, draw(workload, seed), nil)); report != "" {
						t.Errorf("%s\nreplay: go test ./test/simulation -run TestSimulation/%s -seed %d -seeds 1", report, workload, seed)
					}
				})
			}
		})
	}
}

// judge describes the promises that a run broke. It returns "" if there are none.
func judge(h *history) string {
	var b strings.Builder
	var first *violation
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if v := checks[name](h); v != nil {
			fmt.Fprintf(&b, "seed %d, %s at %s: %s\n", h.seed, name, stamp(v.at), v.text)
			if first == nil || v.at < first.at {
				first = v
			}
		}
	}
	if first == nil {
		return ""
	}
	return fmt.Sprintf("\n%sschedule:\n%vhistory until %s:\n%s", &b, h.plan, stamp(first.at), h.excerpt(first.key, first.at, *excerpt))
}
