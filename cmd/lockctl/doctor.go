package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/doctor"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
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

func (c *doctorCommand) Run(server *serverFlags) error {
	ttl := time.Duration(c.TTL)
	if ttl == 0 {
		return usagef("--ttl must be more than 0")
	}
	exam := &doctor.Exam{TTL: ttl, Explain: explain, OnDelay: sayDelay}
	locks, err := server.connectFor(c.Stem, locker.WithHook(exam.Observe))
	if err != nil {
		return err
	}
	defer locks.Close()

	result, err := exam.Run(context.Background(), &doctor.Target{Client: locks.Client, Connection: locks.Connection}, c.Stem)
	if exit.Code(err) == exit.Usage {
		return err
	}
	for i := range result.Findings {
		result.Findings[i].Detail = redact(result.Findings[i].Detail)
	}
	if err := c.print(result); err != nil {
		return err
	}
	switch {
	case err != nil:
		return &exit.Error{Code: exit.Unavailable, Cause: errors.New("no lock can be taken")}
	case result.Unsafe():
		return &exit.Error{Code: exit.Unsafe, Cause: errors.New("the deployment is not safe for locks")}
	case !result.Sound() && c.Strict:
		return &exit.Error{Code: exit.Unsafe, Cause: errors.New("not every check is ok")}
	}
	return nil
}

func (c *doctorCommand) print(result doctor.Report) error {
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
