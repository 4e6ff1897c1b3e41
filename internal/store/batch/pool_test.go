package batch_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/engine/rpc"
	"github.com/locker/locker/internal/store/batch"
)

// pool leads to a distant store that may pause. It serves those who wait in turn,
// and loses a connection whose exchange times out.
type pool struct {
	open    chan bool // for each place, whether it has a connection
	resumes time.Time
}

const far, dial = 200 * time.Millisecond, 4 * far

func (p *pool) exchange(ctx context.Context, _ []*op) error {
	var open bool
	select {
	case open = <-p.open:
	case <-ctx.Done():
		return ctx.Err()
	}
	takes := max(time.Until(p.resumes), 0) + far
	if !open {
		takes += dial
	}
	open = rpc.Sleep(ctx, takes)
	p.open <- open
	return ctx.Err()
}

func TestASmallPoolRecoversFromAPause(t *testing.T) {
	for size := 1; size <= 5; size++ {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &pool{open: make(chan bool, size), resumes: time.Now().Add(3 * time.Second)}
				for range size {
					p.open <- true
				}
				s := newPooledStore(size, p.exchange)

				for end := p.resumes.Add(10 * time.Second); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
					go func() {
						ctx, cancel := context.WithTimeout(context.Background(), time.Second)
						defer cancel()
						after, o := time.Since(p.resumes), ops(1, batch.Urgent)[0]
						if err := s.Do(ctx, o); after > 2*time.Second && assert.NoError(t, err, "%v after the pause", after) {
							assert.NoError(t, o.err)
						}
					}()
				}
				time.Sleep(time.Minute)
				synctest.Wait()
				assert.Equal(t, size, s.most)
			})
		})
	}
}

func TestSiblingsLeaveRoomForUrgentItems(t *testing.T) {
	for _, size := range []int{3, 4, 6, 10, 20} {
		for i, name := range []string{"the one that filled the pool", "the other"} {
			synctest.Test(t, func(t *testing.T) {
				first := newStuckStore(t, size)
				second := &store{Batcher: first.Sibling(batch.MaxSenders)}
				second.saturate(t.Context())
				both := []*store{first, second}
				assert.LessOrEqual(t, both[i].finish(t, ops(1, batch.Urgent)), 250*time.Millisecond, "%s, in a pool of %d", name, size)
			})
		}
	}
}

func TestAnIdleSiblingReachesTheReserveWithinASecond(t *testing.T) {
	for size := 3; size <= 30; size++ {
		synctest.Test(t, func(t *testing.T) {
			sibling := &store{Batcher: newStuckStore(t, size).Sibling(batch.MaxSenders)}
			assert.Less(t, sibling.finish(t, ops(1, batch.Urgent)), time.Second, "a pool of %d", size)
		})
	}
}

func TestASiblingWithFewSendersGetsPastBatchesThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Like some clients, it waits 5 s for a connection that has died.
		healed := time.Now().Add(900 * time.Millisecond)
		s := newPooledStore(0, func(context.Context, []*op) error {
			if time.Now().Before(healed) {
				time.Sleep(5 * time.Second)
			}
			return nil
		})
		sibling := &store{Batcher: s.Sibling(3)}
		for time.Now().Before(healed) {
			sibling.start(t.Context(), ops(1, batch.Urgent))
			time.Sleep(20 * time.Millisecond)
		}
		assert.LessOrEqual(t, sibling.finish(t, ops(1, batch.Urgent)), time.Second)
		time.Sleep(time.Minute)
	})
}

func TestAFailureIsNamedWhileTheSiblingHasThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newPooledStore(1, func(context.Context, []*op) error {
			time.Sleep(time.Second)
			return errors.New("connection reset")
		})
		sibling := &store{Batcher: s.Sibling(batch.MaxSenders)}
		s.start(t.Context(), ops(1, batch.Normal))
		sibling.start(t.Context(), ops(1, batch.Normal))

		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		require.ErrorContains(t, s.Do(ctx, ops(1, batch.Normal)[0]), "connection reset")
		time.Sleep(time.Minute)
	})
}
