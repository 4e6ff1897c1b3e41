// Package epochs has what a store on a database remembers of its servers.
//
// The database keeps a marker, whose epoch rises at each failover, and every answer names that
// epoch. A server whose marker is behind what a store has seen is a former primary.
package epochs

import (
	"sync"
	"time"
)

// recentContact is how lately a store must have heard from the earlier server to count as
// having been in use at a failover.
const recentContact = time.Minute

// Memory is safe for concurrent use. The zero Memory has seen no server.
type Memory struct {
	mu        sync.Mutex
	epoch     int64     // the largest so far, or 0 before the first answer
	heard     time.Time // when an answer last named it
	witnessed bool      // the store was in use when that epoch began
	changes   uint64
}

// Latest returns the largest epoch so far, or 0.
func (m *Memory) Latest() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.epoch
}

// Changes returns the number that a store's Heartbeat reports.
func (m *Memory) Changes() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changes
}

// Note takes in the epoch of an answer. It reports whether the store was in use when the latest
// epoch began.
func (m *Memory) Note(epoch int64, now time.Time) (witnessed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A late answer from an earlier epoch counts too: it may carry a grant that
	// the present server lacks.
	if m.epoch != 0 && epoch != m.epoch {
		m.changes++
	}
	if epoch > m.epoch {
		m.witnessed = m.epoch != 0 && now.Sub(m.heard) < recentContact
	}
	if epoch >= m.epoch {
		m.epoch, m.heard = epoch, now
	}
	return m.witnessed
}
