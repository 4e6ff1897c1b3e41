package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/machine"
	"github.com/locker/locker/internal/store/sqlconn"
)

// Most acquires find their key empty, and most releases leave it so. A server is first asked to
// apply those by itself, which takes half the round trips and half its time. It writes the rows that
// the machine would have, and leaves all other cases alone.

var (
	noLeaseState  = encode(new(keyState).fields)
	oneLeaseState = encode((&keyState{totals: []total{{leases: 1, weight: 1}}}).fields)
)

// calmServer is a server whose marker was up to date at the last load, with no lock delay in force.
type calmServer struct {
	server string
	marker []byte
	epoch  int64
}

// shortStep is an acquire if ttl is positive, and otherwise a release.
type shortStep struct {
	hash  hash
	token string
	ttl   micros

	// These are for an acquire.
	name, metadata string
	mode           backend.Mode
}

// lease returns the data of the entry that an acquire makes.
func (s *shortStep) lease() string {
	lease := leaseData{Lease: machine.Lease{Mode: s.mode, Weight: 1, Metadata: s.metadata}}
	return string(encode(lease.fields))
}

type shortResult struct {
	done  []bool // by the index of the step
	fence int64  // of every grant
}

// shortAcquire returns the step for a request, whose token is empty if the request needs the machine.
func shortAcquire(req *backend.AcquireRequest) shortStep {
	if req.Mode.Permits > 0 || req.Once || req.MinFence > 0 || req.Place.Attempt > 1 {
		return shortStep{}
	}
	return shortStep{token: req.Token, ttl: toMicros(req.TTL), name: req.Key, metadata: req.Metadata, mode: req.Mode}
}

func shortRelease(req *backend.ReleaseRequest) shortStep {
	if req.Tombstone || req.Linger > 0 || req.Remember > 0 {
		return shortStep{}
	}
	return shortStep{token: req.Token}
}

// shortcut finishes the runs that the server can answer by itself, and returns the others.
func (s *Store) shortcut(ctx context.Context, runs []*keyRun) ([]*keyRun, error) {
	known := s.calm.Load()
	if known == nil || known.epoch != s.epochs.Latest() {
		return runs, nil
	}
	steps, tried := make([]shortStep, 0, len(runs)), make([]*keyRun, 0, len(runs))
	for _, r := range runs {
		if c := r.calls[0]; len(r.calls) == 1 && c.short.token != "" {
			c.short.hash = c.hash
			steps, tried = append(steps, c.short), append(tried, r)
		}
	}
	if len(steps) == 0 {
		return runs, nil
	}

	res, err := write(ctx, s, func(ctx context.Context, c *sqlconn.Conn) (*shortResult, error) {
		return s.server.shortcut(ctx, c, known, steps)
	})
	if err != nil {
		return runs, err
	}
	s.epochs.Note(known.epoch, time.Now())
	for i, r := range tried {
		if res.done[i] {
			r.calls[0].acquired = backend.AcquireResult{Outcome: backend.Granted, Fence: res.fence}
			r.finish()
		}
	}
	return slices.DeleteFunc(runs, func(r *keyRun) bool { return r.calls == nil }), nil
}
