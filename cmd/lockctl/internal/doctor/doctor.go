// Package doctor judges whether a deployment is safe for locks, from its servers'
// settings and from trial locks. It prints nothing.
package doctor

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/address"
)

// verdict is the result of a check. Later ones are worse.
type verdict int

const (
	sound   verdict = iota
	unknown         // the server does not tell
	risky           // locks are safe until some fault, or are slow
	broken          // locks can fail with no fault at all
)

func (v verdict) String() string { return [...]string{"ok", "unknown", "warn", "fail"}[v] }

func (v verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// finding is what one check found.
type finding struct {
	Status verdict `json:"status"`
	Check  string  `json:"check"`
	Node   string  `json:"node,omitempty"`
	Detail string  `json:"detail"`
	Advice string  `json:"advice,omitempty"`
}

// Report is the result of an exam. Its details may quote a password.
type Report struct {
	Status   verdict   `json:"status"` // the worst among the findings
	Findings []finding `json:"findings"`
}

// Sound reports whether every check was made, and found nothing wrong.
func (r Report) Sound() bool { return r.Status == sound }

// Unsafe reports whether locks can fail with no fault at all.
func (r Report) Unsafe() bool { return r.Status == broken }

// Target is a client for trial locks, and what is under it.
type Target struct {
	*locker.Client
	*address.Connection
}

// Exam is one run of the doctor.
type Exam struct {
	TTL     time.Duration            // of the user's locks
	Explain func(error) string       // words the library's errors
	OnDelay func(*locker.DelayError) // is called before a trial waits out a lock delay

	met map[string]*locker.DelayError // the first delay for each trial's key
}

// Run examines target, with trial locks whose names start with stem. If a plain
// lock cannot be taken, it returns an error as well as the report. After wrong
// usage the report is empty.
func (x *Exam) Run(ctx context.Context, target *Target, stem string) (Report, error) {
	guard := safeguard{delay: target.Delay(), ttl: x.TTL}
	settings := make(chan []finding, 1)
	go func() {
		switch target.Kind {
		case address.Postgres:
			settings <- checkPostgres(ctx, target.Pool, guard)
		case address.MySQL:
			settings <- checkMySQL(ctx, target.DB, guard)
		default:
			settings <- (&Redis{target.Deployment}).check(ctx, guard)
		}
	}()
	trials, err := x.tryLocks(ctx, target, stem+rand.Text())
	if exit.Code(err) == exit.Usage {
		return Report{}, err
	}

	report := Report{Findings: append(<-settings, trials...)}
	for _, f := range report.Findings {
		report.Status = max(report.Status, f.Status)
	}
	return report, err
}
