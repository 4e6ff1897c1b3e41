package memory

import "time"

// minSweepInterval, in operations, spares a small store constant sweeping.
const minSweepInterval = 256

// sweep drops what has lapsed under names that nobody asks for again. Every
// operation calls it, but after a sweep that leaves n entries it does nothing for n
// calls. So its cost for each operation is constant, and the store stays within a
// constant factor of what was alive at the last sweep.
func (b *Backend) sweep(now time.Time) {
	if b.untilSweep--; b.untilSweep > 0 {
		return
	}
	kept := make(map[string]*entry) // a new one, since a map never gives back its room
	for name, e := range b.keys {
		if e.key.Expire(now) {
			b.due.Remove(&e.due)
		} else {
			kept[name] = e
		}
	}
	b.keys, b.untilSweep = kept, max(minSweepInterval, len(kept)+b.partition.Sweep(now))
}
