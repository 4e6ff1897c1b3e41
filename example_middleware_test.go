package locker_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
)

// errCircuitOpen does not match ErrUnavailable, so Retry gives up on it.
var errCircuitOpen = errors.New("circuit open")

// breaker stops asking a store that has failed several times in a row, and lets
// one attempt through after each rest.
type breaker struct {
	next      locker.Locker
	threshold int
	rest      time.Duration

	mu       sync.Mutex
	failures int
	until    time.Time
}

func (b *breaker) Acquire(ctx context.Context, req locker.Request) (*locker.Lock, error) {
	if !b.allow() {
		return nil, errCircuitOpen
	}
	lock, err := b.next.Acquire(ctx, req)

	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case errors.Is(err, locker.ErrUnavailable):
		b.failures++
		b.until = time.Now().Add(b.rest)
	case ctx.Err() == nil: // a busy key, too, shows that the store is well
		b.failures = 0
	}
	return lock, err
}

func (b *breaker) allow() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < b.threshold {
		return true
	}
	if time.Now().Before(b.until) {
		return false
	}
	b.until = time.Now().Add(b.rest)
	return true
}

// A circuit breaker has to see each attempt, so it goes inside Retry. That means
// dropping the client's own middleware and listing all three in order.
func ExampleMiddleware() {
	withBreaker := func(next locker.Locker) locker.Locker {
		return &breaker{next: next, threshold: 2, rest: time.Minute}
	}
	store := memory.New()
	locks := locker.New(store,
		locker.WithoutReentrancy(),
		locker.WithoutRetry(),
		locker.WithMiddleware(locker.Reentrant(), locker.Retry(nil), withBreaker),
	)
	defer locks.Close()

	store.SetError(errors.New("connection refused"))
	defer store.SetError(nil)

	_, err := locks.TryLock(context.Background(), "lock:report")
	fmt.Println(err)
	_, err = locks.Lock(context.Background(), "lock:report") // would otherwise wait for the store
	fmt.Println(err)
	// Output:
	// locker: store unavailable: connection refused
	// circuit open
}
