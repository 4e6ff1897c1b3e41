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
	// maxUnused is how many such pauses a spare pool may go without a command.
	maxUnused = 2
	// drainTime is how long a spare pool stays open for the commands that it has under way.
	drainTime = 2 * time.Second
)

// A Spare is a pool that an adapter uses in place of its client's own, while those
// connections are silent or all in use. The zero Spare has no pool.
type Spare[T any, P interface {
	*T
	io.Closer
}] struct {
	current atomic.Pointer[T]
	unused  atomic.Int32 // for how many reviews
}

// Pool returns the spare pool, or nil if the client's own is to be used.
func (s *Spare[T, P]) Pool() P {
	pool := s.current.Load()
	if pool != nil {
		s.unused.Store(0)
	}
	return pool
}

// Use makes pool the spare until recovered reports true or it goes unused, and then closes it.
func (s *Spare[T, P]) Use(pool P, recovered func() bool) {
	s.unused.Store(0)
	s.current.Store(pool)
	var review func()
	review = func() {
		if s.current.Load() == pool && s.unused.Add(1) <= maxUnused && !recovered() {
			time.AfterFunc(RecoveryTime, review)
			return
		}
		s.current.CompareAndSwap(pool, nil)
		time.AfterFunc(drainTime, func() { _ = pool.Close() })
	}
	time.AfterFunc(RecoveryTime, review)
}
