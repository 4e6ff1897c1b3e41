package memory

import "time"

// minSweepInterval, in operations, spares a small store constant sweeping.
const minSweepInterval = 256

// sweep now and then drops what has lapsed under names that nobody asks for
// again. It next runs after as many operations as it left entries, so its cost
// for each operation is constant, and the store stays within a constant factor
// of what was alive at the last sweep.
func (b *Backend) sweep(now time.Time) {
	if b.untilSweep--; b.untilSweep > 0 {
		return
	}
	// A map never gives back its room, so the survivors move to new ones.
	locks, tombstones := make(map[string]*lock), make(map[tombstone]time.Time)
	for key, l := range b.locks {
		if l.expire(now); !l.idle() {
			locks[key] = l
		}
	}
	for t, ends := range b.tombstones {
		if ends.After(now) {
			tombstones[t] = ends
		}
	}
	b.locks, b.tombstones = locks, tombstones
	b.untilSweep = max(minSweepInterval, len(locks)+len(tombstones))
}
