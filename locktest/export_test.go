package locktest

import (
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

func (s *Store) SetGrace(d time.Duration) { s.grace = d }

func (s *Store) BackendOf(client *locker.Client) backend.Backend { return s.links[client] }

func (s *Store) Tracked() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.locks)
}
