// Package adaptertest has the steps that the adapters' tests share.
package adaptertest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// Patience bounds every wait for something that must happen.
const Patience = 30 * time.Second

// Use has one caller wait for another, so that both commands and a subscription
// go through b, and then closes the [locker.Client].
func Use(t *testing.T, b backend.Backend) {
	t.Helper()
	locks := locker.New(b)
	defer locks.Close()
	first, err := locks.Lock(t.Context(), "key", locker.WithWait(Patience))
	require.NoError(t, err)

	second := make(chan error, 1)
	go func() {
		second <- locks.Do(t.Context(), "key", func(context.Context) error { return nil }, locker.WithWait(Patience))
	}()
	require.Eventually(t, func() bool {
		info, err := locks.Inspect(t.Context(), "key")
		return err == nil && info.Waiters == 1
	}, Patience, 10*time.Millisecond)
	require.NoError(t, first.Unlock())
	require.NoError(t, <-second)
}

// Fails requires that an attempt to lock on b fails with an error that matches
// kind and contains text.
func Fails(t *testing.T, b backend.Backend, kind error, text string) {
	t.Helper()
	locks := locker.New(b)
	defer locks.Close()
	_, err := locks.TryLock(t.Context(), "key")
	require.ErrorIs(t, err, kind)
	require.ErrorContains(t, err, text)
}

// TwoStores returns a factory for the conformance suite. Its first call in each case returns
// first, and later calls return second, so that the case sees two processes.
func TwoStores(first, second backend.Backend) func(*testing.T) backend.Backend {
	var opened sync.Map // the cases that have first
	return func(t *testing.T) backend.Backend {
		if _, again := opened.LoadOrStore(t, true); again {
			return second
		}
		return first
	}
}
