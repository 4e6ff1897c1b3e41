package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// measure is one figure that every subject may have.
type measure struct {
	title           string
	benchmark, unit string
	decimals        int
}

var (
	manyKeys  = measure{"256 keys, cycles/s", "ManyKeys", "cycles/s", 0}
	oneCaller = measure{"One caller, cycles/s", "OneCaller", "cycles/s", 0}
	hotWait   = measure{"Hot key, p99 wait in ms", "HotKey", "p99-wait-ms", 0}
	handOff   = measure{"Hand-off, median in ms", "HandOff", "median-ms", 2}

	columns = []measure{
		manyKeys, oneCaller, {"Allocations a cycle", "OneCaller", "allocs/op", 0},
		hotWait, {"Hot key, Jain's index", "HotKey", "jain", 3}, {"Hot key, grants/s", "HotKey", "grants/s", 0},
		handOff,
	}
)

type cell struct{ benchmark, added, subject, unit string }

type results struct {
	latencies, subjects []string // in order of appearance
	rounds              map[cell][]float64
}

var resultLine = regexp.MustCompile(`^Benchmark(\w+)/added=(\w+)/library=(\w+)/client=(\w+)/\S+\s+\d+\s+(.*)`)

func parse(r io.Reader) (*results, error) {
	res := &results{rounds: make(map[cell][]float64)}
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		m := resultLine.FindStringSubmatch(lines.Text())
		if m == nil {
			continue
		}
		c := cell{benchmark: m[1], added: m[2], subject: m[3] + " on " + m[4]}
		res.latencies, res.subjects = include(res.latencies, c.added), include(res.subjects, c.subject)
		for pair := range slices.Chunk(strings.Fields(m[5]), 2) {
			value, err := strconv.ParseFloat(pair[0], 64)
			if err != nil || len(pair) < 2 {
				return nil, fmt.Errorf("cannot read the figures in %q", lines.Text())
			}
			c.unit = pair[1]
			res.rounds[c] = append(res.rounds[c], value)
		}
	}
	if len(res.rounds) == 0 {
		return nil, errors.Join(errors.New("the input has no results of the peer benchmarks"), lines.Err())
	}
	return res, lines.Err()
}

func include(list []string, s string) []string {
	if slices.Contains(list, s) {
		return list
	}
	return append(list, s)
}

// median returns the median of the rounds and its text, which is empty if the
// subject has no such figure.
func (res *results) median(m measure, added, subject string) (float64, string) {
	values := slices.Sorted(slices.Values(res.rounds[cell{m.benchmark, added, subject, m.unit}]))
	if len(values) == 0 {
		return 0, ""
	}
	median := (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	return median, strconv.FormatFloat(median, 'f', m.decimals, 64)
}
