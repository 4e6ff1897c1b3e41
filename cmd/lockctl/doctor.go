package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker"
)

type doctorCommand struct {
	JSON   bool     `help:"Print a JSON object and not a table."`
	Strict bool     `help:"Exit with 78 after a warning too, or a check that could not be made."`
	TTL    duration `default:"10s" help:"The TTL of your locks, against which latency, failover and the lock delay are judged."`
	Stem   string   `arg:"" default:"lockctl-doctor:" help:"How the names of the trial locks start, for a user who may not use every key."`
}

func (*doctorCommand) Help() string {
	return `It reads the servers' settings, and takes a few locks with random names. It changes no setting. If a lock delay is in force, it says so and waits for its end.

The exit status is 0 if locks are safe, perhaps with warnings; 78 if they are not; and 69 if no lock can be taken.`
}

// verdict is the result of a check. Later ones are worse.
type verdict int

const (
	sound   verdict = iota
	unknown         // the server does not tell
	risky           // locks are safe until some fault, or are slow
	broken          // locks can fail with no fault at all
)

func (v verdict) String() string { return [...]string{"ok", "unknown", "warn", "fail"}[v] }

func (v verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil } //nolint:unparam // It implements encoding.TextMarshaler.

// finding is what one check found.
type finding struct {
	Status verdict `json:"status"`
	Check  string  `json:"check"`
	Node   string  `json:"node,omitempty"`
	Detail string  `json:"detail"`
	Advice string  `json:"advice,omitempty"`
}

// checkup is doctor's whole output.
type checkup struct {
	Status   verdict   `json:"status"`
	Findings []finding `json:"findings"`
}

func (c *doctorCommand) Run(server *serverFlags) error {
	ttl := time.Duration(c.TTL)
	if ttl == 0 {
		return usagef("--ttl must be more than 0")
	}
	guard := safeguard{delay: time.Duration(server.LockDelay), ttl: ttl}
	delays := &delayLog{setting: guard.delay, met: map[string]*locker.DelayError{}}
	locks, err := server.connectFor(c.Stem, locker.WithHook(delays.observe))
	if err != nil {
		return err
	}
	defer locks.Close()

	ctx := context.Background()
	settings := make(chan []finding, 1)
	go func() {
		if locks.pool != nil {
			settings <- checkPostgres(ctx, locks.pool, guard)
		} else {
			settings <- server.checkRedis(ctx, guard)
		}
	}()
	trials, err := tryLocks(ctx, locks, delays, server.Prefix, c.Stem+rand.Text(), ttl)
	if exitCode(err) == exitUsage {
		return err
	}

	result := checkup{Findings: append(<-settings, trials...)}
	for i := range result.Findings {
		f := &result.Findings[i]
		f.Detail, result.Status = redact(f.Detail), max(result.Status, f.Status)
	}
	if err := c.print(result); err != nil {
		return err
	}
	switch {
	case err != nil:
		return &exitError{code: exitUnavailable, cause: errors.New("no lock can be taken")}
	case result.Status == broken:
		return &exitError{code: exitUnsafe, cause: errors.New("the deployment is not safe for locks")}
	case result.Status != sound && c.Strict:
		return &exitError{code: exitUnsafe, cause: errors.New("not every check is ok")}
	}
	return nil
}

func (c *doctorCommand) print(result checkup) error {
	if c.JSON {
		return printJSON(result)
	}
	rows := []string{"STATUS\tCHECK\tNODE\tFINDING"}
	var advice []string
	for _, f := range result.Findings {
		rows = append(rows, fmt.Sprintf("%v\t%s\t%s\t%s", f.Status, f.Check, cell(f.Node), escapeLine(f.Detail)))
		if line := "  " + f.Check + ": " + escapeLine(f.Advice) + "\n"; f.Advice != "" && !slices.Contains(advice, line) {
			advice = append(advice, line)
		}
	}
	text := align(rows)
	if len(advice) > 0 {
		text = append(text, "\nWhat to change:\n"+strings.Join(advice, "")...)
	}
	return write(text)
}
