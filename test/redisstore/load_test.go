package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/batch"
)

// wire is a Conn that renews every lease, and answers every heartbeat, after the delay for its exchange.
type wire struct {
	spy
	delay func(cmds []redisstore.Command) time.Duration
	nodes func() (string, error) // answers CLUSTER NODES

	counts         sync.Mutex
	inFlight, most int
}

func (w *wire) Send(ctx context.Context, cmds []redisstore.Command) {
	if isEcho(cmds[0]) {
		w.spy.Send(ctx, cmds)
		return
	}
	if cmds[0].Args[0] == "CLUSTER" {
		cmds[0].Reply, cmds[0].Err = w.nodes()
		return
	}
	w.count(1)
	defer w.count(-1)
	time.Sleep(w.delay(cmds))
	for i := range cmds {
		cmds[i].Reply = "1 0" // to a heartbeat
		if n := len(lockKeys(cmds[i].Args)); n > 0 {
			cmds[i].Reply = strings.Repeat("\nK", n)[1:]
		}
	}
}

func (w *wire) count(n int) {
	w.counts.Lock()
	defer w.counts.Unlock()
	w.inFlight += n
	w.most = max(w.most, w.inFlight)
}

// renewAll renews n leases in one call, and returns how long that took.
func renewAll(t *testing.T, store backend.Backend, stem string, n int) time.Duration {
	reqs := make([]backend.ExtendRequest, n)
	for i := range reqs {
		reqs[i] = backend.ExtendRequest{Key: stem + strconv.Itoa(i), Token: "T", TTL: ttl}
	}
	start := time.Now()
	var wg sync.WaitGroup
	wg.Add(n)
	store.Features().Batch.Extend(t.Context(), reqs, func(_ int, err error) {
		defer wg.Done()
		assert.NoError(t, err)
	})
	wg.Wait()
	return time.Since(start)
}

func TestManyRenewalsKeepUpWithADistantServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := &wire{delay: func([]redisstore.Command) time.Duration { return 100 * time.Millisecond }}
		assert.Less(t, renewAll(t, redisstore.New(conn), "job", 60_000), 1500*time.Millisecond)
		assert.LessOrEqual(t, conn.most, batch.MaxSenders)
	})
}

func TestManyRenewalsClearSoonAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 4500 * time.Millisecond
		resumes := time.Now().Add(pause)
		conn := &wire{delay: func([]redisstore.Command) time.Duration { return max(time.Until(resumes), 0) + trip }}
		assert.Less(t, renewAll(t, redisstore.New(conn), "job", 100_000), pause+50*trip)
		assert.LessOrEqual(t, conn.most, batch.MaxSenders)
	})
}

// slowServer runs 5,000 scripts a second. Like Redis, it takes a few from each connection in turn.
func slowServer() *wire {
	turn := make(chan struct{}, 1)
	return &wire{delay: func(cmds []redisstore.Command) time.Duration {
		for few := range slices.Chunk(cmds, 64) {
			turn <- struct{}{}
			time.Sleep(time.Duration(len(few)) * 200 * time.Microsecond)
			<-turn
		}
		return 0
	}}
}

// beatEverySlot sends the heartbeats of a client that waits in every slot, until ctx ends.
func beatEverySlot(ctx context.Context, store backend.Backend) {
	reqs := make([]backend.HeartbeatRequest, 16384)
	for slot := range reqs {
		reqs[slot] = backend.HeartbeatRequest{Address: "A", Partition: slot, Beat: 1}
	}
	for ; ctx.Err() == nil; time.Sleep(backend.HeartbeatInterval) {
		beat, cancel := context.WithCancel(ctx)
		time.AfterFunc(2*time.Second, cancel)
		store.Features().QueueHeartbeat(beat, reqs, func(int, backend.HeartbeatResult, error) {})
	}
}

func TestRenewalsGetThroughMoreHeartbeatsThanTheServerCanRun(t *testing.T) {
	for name, others := range map[string]int{"the holder's own": 0, "those of three other clients": 3} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancel(t.Context())
				server := slowServer()
				holder := redisstore.New(server, redisstore.WithSharding())
				if others == 0 {
					go beatEverySlot(ctx, holder)
				}
				for range others {
					go beatEverySlot(ctx, redisstore.New(server, redisstore.WithSharding()))
				}
				time.Sleep(5 * time.Second)
				// They take 200 ms on an idle server, and about 4 s if they wait behind the heartbeats.
				assert.Less(t, renewAll(t, holder, "job", 1000), 2*time.Second)
				stop()
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestAFrozenMasterHoldsUpOnlyItsOwnKeys(t *testing.T) {
	// The tags a and b are in slots 15495 and 3300.
	const twoMasters = "one a master - 0 0 1 connected 0-8191\ntwo a master - 0 0 2 connected 8192-16383\n"
	cases := map[string]func(request int32) (string, error){
		"the routes are known": func(int32) (string, error) { return twoMasters, nil },
		"it is asked for the routes": func(request int32) (string, error) {
			if request == 1 {
				time.Sleep(time.Hour)
			}
			return twoMasters, nil
		},
		"the routes are refused": func(int32) (string, error) { return "", errors.New("NOPERM no permissions") },
	}
	for name, nodes := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var requests atomic.Int32
				store := redisstore.NewCluster(&wire{
					nodes: func() (string, error) { return nodes(requests.Add(1)) },
					delay: func(cmds []redisstore.Command) time.Duration {
						if strings.Contains(fmt.Sprint(cmds), "job{a}") {
							return time.Hour
						}
						return trip
					},
				})
				var wg sync.WaitGroup
				for range 5 {
					wg.Go(func() { renewAll(t, store, "job{a}", 2000) })
					synctest.Wait()
					assert.Less(t, renewAll(t, store, "job{b}", 2000), 200*time.Millisecond)
					time.Sleep(time.Second)
				}
				wg.Wait()
				time.Sleep(time.Hour)
			})
		})
	}
}

func TestAPipelineSendsTheScriptsTextOnce(t *testing.T) {
	conn := spyOnMini(t)
	store := redisstore.New(conn, redisstore.WithSharding())
	reqs := make([]backend.AcquireRequest, 20)
	for i := range reqs {
		reqs[i] = request("job"+strconv.Itoa(i), "T")
	}
	acquireBatch(t, store, reqs, backend.Granted)

	names := make(map[string]int)
	for _, args := range conn.commands() {
		if len(lockKeys(args)) > 0 {
			names[args[0]]++
		}
	}
	require.Equal(t, 1, names["EVAL"])
}
