package postgres

import "time"

// The connections of two of the lanes, by default.
const (
	RequestConns = 5
	RenewalConns = renewalConns
)

// Advancing reports whether the store is advancing due keys in the background.
func (s *Store) Advancing() bool { return s.advancer.Running() }

// SweepSoon has the store's next batch sweep.
func (s *Store) SweepSoon() { s.sweeps.hurry() }

// ConnsInUse is the number of the store's connections that have a statement under way.
func (s *Store) ConnsInUse() int {
	p := s.conns.(*pool)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.workingLocked() - p.countLocked(forNothing)
}

// Idle has the store believe that its last answer came d ago.
func (s *Store) Idle(d time.Duration) { s.epochs.Note(s.epochs.Latest(), time.Now().Add(-d)) }

// Names returns what a store derives for other processes to find.
func Names(schema, key, token, address string) (keyHashed, tokenHashed, wake, watch, breaks string) {
	c := config{schema: schema}
	return string(keyHash(key)), string(tokenHash(keyHash(key), token)), c.wakeChannel(address), c.watchChannel(key), c.breakChannel()
}
