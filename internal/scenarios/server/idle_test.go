//go:build unix

package server

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testproc"
)

func init() { roles["idler"] = role(idlerRole) }

// idlerRole is crowdRole, and prints its CPU time for each line that it gets.
func idlerRole(ctx context.Context, locks *locker.Client, p part) error {
	go func() { _ = crowdRole(ctx, locks, p) }() // the test sees them in the queue
	for _, err := testproc.ReadLine(); err == nil; _, err = testproc.ReadLine() {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			return err
		}
		fmt.Println("cpu", time.Duration(usage.Utime.Nano()+usage.Stime.Nano()))
	}
	return nil
}

func TestBlockedWaitersUseLittleCPUAndFewCommands(t *testing.T) {
	const waiters, blocked = 10, 10 * time.Second
	onEachAdapter(t, func(t *testing.T, s *scene) {
		s.hold(s.rival)
		idler := s.spawn("idler", part{Addr: s.proxy.Addr, Callers: waiters})
		cpu := func() time.Duration {
			idler.Send("")
			used, err := time.ParseDuration(idler.Expect("cpu"))
			require.NoError(t, err)
			return used
		}
		s.awaitWaiters(waiters)
		s.awaitSubscriptions(1)

		start, before := time.Now(), cpu()
		s.proxy.ResetCounts()
		time.Sleep(blocked)
		commands, used := s.proxy.Count(), cpu()-before
		elapsed := time.Since(start)
		t.Logf("%d waiters in %v: %d commands, %v of CPU", waiters, elapsed, commands, used)

		assert.Less(t, float64(commands), 3*waiters*elapsed.Seconds(), "three commands a second for each")
		assert.Less(t, used, elapsed/10)
		assert.Equal(t, waiters, s.inspect().Waiters)
	})
}
