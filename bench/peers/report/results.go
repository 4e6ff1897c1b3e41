package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// subject is a library on a Redis client.
type subject struct{ library, client string }

func (s subject) String() string { return s.library + " on " + s.client }

func (s subject) ours() bool { return s.library == locker || s.library == lockerLocal }
func (s subject) peer() bool { return !s.ours() && s.library != floor }

const (
	locker      = "locker"
	lockerLocal = "locker-local"
	floor       = "floor"
)

type cell struct {
	benchmark, added, unit string
	subject                subject
}

type results struct {
	subjects []subject // in order of appearance
	rounds   map[cell][]float64
}

// The benchmarks of this library alone name neither a latency nor a library.
var resultLine = regexp.MustCompile(`^Benchmark(\w+)(?:/added=(\w+)/library=([\w-]+))?/client=(\w+)\S*\s+\d+\s+(.*)`)

func parse(r io.Reader) (*results, error) {
	res := &results{rounds: make(map[cell][]float64)}
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		m := resultLine.FindStringSubmatch(lines.Text())
		if m == nil {
			continue
		}
		c := cell{benchmark: m[1], added: m[2], subject: subject{cmp.Or(m[3], locker), m[4]}}
		if !slices.Contains(res.subjects, c.subject) {
			res.subjects = append(res.subjects, c.subject)
		}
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
		return nil, errors.Join(errors.New("the input has no results of the benchmarks"), lines.Err())
	}
	return res, lines.Err()
}

// figure returns the median of the rounds, or the largest if the measure counts the worst.
// It also reports whether the subject has any rounds.
func (res *results) figure(m measure, s subject) (float64, bool) {
	values := slices.Sorted(slices.Values(res.rounds[cell{m.benchmark, m.added, m.unit, s}]))
	switch {
	case len(values) == 0:
		return 0, false
	case m.worst:
		return values[len(values)-1], true
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

// text is the figure as it is printed, or empty.
func (res *results) text(m measure, s subject) string {
	value, ok := res.figure(m, s)
	if !ok {
		return ""
	}
	return strconv.FormatFloat(value, 'f', m.decimals, 64)
}

// clients returns the Redis clients that this library ran on.
func (res *results) clients() (clients []string) {
	for _, s := range res.subjects {
		if s.ours() && !slices.Contains(clients, s.client) {
			clients = append(clients, s.client)
		}
	}
	return clients
}

// having returns the subjects that have a figure for m.
func (res *results) having(m measure) []subject {
	return slices.DeleteFunc(slices.Clone(res.subjects), func(s subject) bool {
		_, ok := res.figure(m, s)
		return !ok
	})
}
