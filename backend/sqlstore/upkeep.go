package sqlstore

import (
	"context"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
	"github.com/locker/locker/internal/store/rounds"
	"github.com/locker/locker/internal/store/sqlconn"
)

const (
	// dueBatch is how many due keys a store takes on at a time.
	dueBatch = 512
	// upkeepTime bounds that work, and is how long Close waits for it. A process that takes one
	// lock and exits thus does its share.
	upkeepTime = 2 * time.Second

	sweepPause = 2 * time.Second
	// sweepSpell is how long sweeps go on after a request. What it left has been swept by then.
	sweepSpell = busySweepTime + 2*sweepTime
)

// upkeep is the state of the two goroutines that work on keys that are due: one advances
// queues, and one sweeps away what has lapsed. Each runs only while there may be work for it.
type upkeep struct {
	open  context.Context // ends when Close begins
	close context.CancelFunc

	// If a round fails, its keys are due again within a second, and the next heartbeat brings another.
	advancer *rounds.Worker
	sweeper  sync.WaitGroup

	mu         sync.Mutex
	sweeping   bool
	sweepUntil time.Time
}

func (u *upkeep) init(advance func()) {
	u.open, u.close = context.WithCancel(context.Background())
	u.advancer = rounds.New(u.open, advance)
}

// wait returns when both goroutines have stopped. It must follow close.
func (u *upkeep) wait() {
	u.advancer.Wait()
	u.sweeper.Wait()
}

// finish stops new work, and waits up to upkeepTime for the work that is under way.
func (u *upkeep) finish() {
	u.mu.Lock()
	u.close()
	u.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), upkeepTime)
	go func() {
		defer cancel()
		u.wait()
	}()
	<-ctx.Done()
}

// sweepSoon follows a request, which may leave rows behind.
func (s *Store) sweepSoon() {
	u := &s.upkeep
	u.mu.Lock()
	defer u.mu.Unlock()
	u.sweepUntil = time.Now().Add(sweepSpell)
	if u.sweeping || u.open.Err() != nil {
		return
	}
	u.sweeping = true
	u.sweeper.Go(func() {
		for more := true; more; more = rpc.Sleep(u.open, rpc.Jitter(sweepPause)) && u.beginSweep() {
			s.workOff(dueKeys{}, forSweep)
			// No heartbeat has come for these queues, so their clients have all gone.
			s.workOff(dueKeys{waiting: true, dueFor: backend.AddressMemory, forget: 2 * backend.AddressMemory}, forSweep)
		}
	})
}

// beginSweep reports whether the goroutine is to go on.
func (u *upkeep) beginSweep() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.sweeping = time.Now().Before(u.sweepUntil)
	return u.sweeping
}

// workOff works until no key is due, or the store begins to close.
func (s *Store) workOff(which dueKeys, p purpose) {
	for more := true; more; {
		more = s.work(which, p) && s.upkeep.open.Err() == nil
	}
}

// work takes on some due keys, and reports whether there may be more.
func (s *Store) work(which dueKeys, p purpose) (more bool) {
	ctx, cancel := context.WithTimeout(context.Background(), upkeepTime)
	defer cancel()
	which.most = dueBatch
	hashes, err := write(ctx, s, func(ctx context.Context, c *sqlconn.Conn) ([]hash, error) { return s.dialect.takeDue(ctx, c, which) })
	if err != nil {
		return false
	}
	calls := make([]*call, len(hashes))
	for i, h := range hashes {
		calls[i] = &call{purpose: p, hash: h, need: need{places: stepEntries}}
		calls[i].Priority, calls[i].Size = batch.KeepAlive, itemBytes
		if p == forSweep { // it must keep up with new names, however many callers bring those
			calls[i].Priority = batch.Collect
		}
	}
	return s.doAll(ctx, calls) == nil && len(hashes) >= dueBatch
}
