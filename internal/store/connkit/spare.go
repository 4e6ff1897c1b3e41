package connkit

import (
	"io"
	"sync/atomic"
	"time"
)

const (
	// RecoveryTime is how long a client's own connections have to show that they work
	// again, and the pause between such tests.
	RecoveryTime = time.Second
	// drainTime is how long a spare pool stays open for the commands that it has under way.
	drainTime = 2 * time.Second
)

// A Spare is a pool that an adapter uses in place of its client's own, while those
// connections are silent or all in use. The zero Spare has no pool.
type Spare[T any, P interface {
	*T
	io.Closer
}] struct{ current atomic.Pointer[T] }

// Pool returns the spare pool, or nil if the client's own is to be used.
func (s *Spare[T, P]) Pool() P { return s.current.Load() }

// Use makes pool the spare until recovered reports true, and then closes it.
func (s *Spare[T, P]) Use(pool P, recovered func() bool) {
	s.current.Store(pool)
	var review func()
	review = func() {
		if s.Pool() == pool && !recovered() {
			time.AfterFunc(RecoveryTime, review)
			return
		}
		s.current.CompareAndSwap(pool, nil)
		time.AfterFunc(drainTime, func() { _ = pool.Close() })
	}
	time.AfterFunc(RecoveryTime, review)
}
