package redisstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
)

// A layout says where a store's scripts run.
type layout int32

const (
	unknownLayout layout = iota
	oneServer            // all on the same server
	bySlot               // on the master of their keys' slot, of which there may be several
)

const (
	// trialRoutes is how many first keys are tried. Even if one server of a proxy
	// has four fifths of all keys, it has all of these less than once in a million.
	trialRoutes = 64
	// trialLife outlasts the exchange that uses a trial's key.
	trialLife = 10 * time.Second
	trialKey  = "}:trial:"
)

// firstVisitSource returns the ARGV[1] of the first call that came to this server
// with KEYS[2]. KEYS[1] only routes it.
//
// PEXPIRE goes first because it needs no memory, and after it a full server accepts
// any write. Redis 6.2 puts a place in the script before the code of a replica's
// refusal, where the adapters would not see it.
const firstVisitSource = `
local seen = redis.pcall('PEXPIRE', KEYS[2], ARGV[2])
if type(seen) == 'table' then
  return { err = string.match(seen.err, '%-(READONLY .-)%s*$') or seen.err }
end
redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', ARGV[2])
return redis.call('GET', KEYS[2])`

// knownLayout is the layout behind one address, once it has been found.
type knownLayout struct{ atomic.Int32 }

// layout returns the store's layout, or an error if locks are not safe in it. Only
// WithSharding leaves any doubt, and then the first call asks the server, by way of
// the given slot.
//
// A refusal is not remembered, so a store works as soon as its proxy is put right.
func (s *Store) layout(ctx context.Context, slot uint16) (layout, error) {
	switch {
	case s.routes != nil:
		return bySlot, nil
	case !s.sharded:
		return oneServer, nil // every script has the same first key
	}
	if known := layout(s.checks.layout.Load()); known != unknownLayout {
		return known, nil
	}
	found := bySlot
	enforced, err := s.enforcesSlots(ctx, slot)
	if err == nil && !enforced {
		found, err = oneServer, s.requireOneServer(ctx)
	}
	if err != nil {
		return unknownLayout, err
	}
	s.checks.layout.Store(int32(found))
	return found, nil
}

// enforcesSlots reports whether a script is turned away for having keys of two
// slots. Proxies word that as they please, so it is told from other failures by
// sending such scripts in turn with others that differ only in keeping to one slot.
func (s *Store) enforcesSlots(ctx context.Context, slot uint16) (bool, error) {
	first := s.counterOf(slot)
	across, within := echo(first, s.companion(slot^1, trialKey, "")), echo(first, s.companion(slot, trialKey, ""))
	cmds := []Command{across, within, across, within}
	s.sendWatched(ctx, cmds)
	for _, cmd := range []Command{cmds[1], cmds[3]} {
		if cmd.Err != nil {
			return false, s.classify(cmd.Err)
		}
	}
	return cmds[0].Err != nil && cmds[2].Err != nil, nil
}

// requireOneServer returns an error unless scripts reach the same server whatever
// their first key is.
//
// A proxy such as twemproxy picks a server by a hash of its own of the first key.
// With sharding that is now a slot's counter and now the lock, so a grant and its
// renewal would go to different servers, and a client without sharding to a third.
func (s *Store) requireOneServer(ctx context.Context) error {
	visited := s.companion(0, trialKey, rand.Text())
	cmds := make([]Command, trialRoutes)
	for i := range cmds {
		route := s.counter // that of the clients without sharding
		if i > 0 {
			route = s.counterOf(sampleSlot(i))
		}
		cmds[i] = eval(firstVisitSource, []string{route, visited}, strconv.Itoa(i), millis(trialLife))
	}
	s.sendWatched(ctx, cmds)
	for _, cmd := range cmds {
		if cmd.Err != nil {
			return s.classify(cmd.Err)
		}
		if cmd.Reply != cmds[0].Reply {
			return fmt.Errorf("%w: the proxy spreads scripts over several servers and does not enforce Cluster slots, "+
				"so a lock could have two holders; remove redisstore.WithSharding() from every client of it", backend.ErrRefused)
		}
	}
	return nil
}

// sampleSlot returns the i'th of a sequence of slots of which any run is spread
// over the whole range. The step is odd, and close to the golden section.
func sampleSlot(i int) uint16 { return uint16(i * 10125 % slotCount) }
