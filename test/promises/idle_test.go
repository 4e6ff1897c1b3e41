package promises

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/testproc"
)

// idlerRole is crowdRole, and says for each line that it gets whether all its
// other goroutines are asleep.
func idlerRole(ctx context.Context, locks *locker.Client, p part) error {
	go func() { _ = crowdRole(ctx, locks, p) }() // the test sees them in the queue
	stacks := make([]byte, 1<<20)
	for _, err := testproc.ReadLine(); err == nil; _, err = testproc.ReadLine() {
		fmt.Println("asleep", !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("[runnable")))
	}
	return nil
}

func TestBlockedWaitersSleepAndSendFewCommands(t *testing.T) {
	const waiters, blocked = 10, 3 * time.Second
	onEachAdapter(t, func(t *testing.T, s *scene) {
		s.hold(s.rival)
		idler := s.spawn("idler", part{Addr: s.proxy.Addr, Callers: waiters})
		s.awaitWaiters(waiters)
		s.awaitSubscriptions(1)

		start := time.Now()
		s.proxy.ResetCounts()
		time.Sleep(blocked)
		asleep := 0 // times in a row, which a goroutine that spins would not allow
		until(t, "the process sleeps", func() bool {
			idler.Send("")
			if asleep++; idler.Expect("asleep") != "true" {
				asleep = 0
			}
			return asleep == 10
		})

		commands := s.proxy.Count()
		assert.Less(t, float64(commands), 3*waiters*time.Since(start).Seconds(), "three commands a second for each")
		assert.Equal(t, waiters, s.inspect().Waiters)
	})
}
