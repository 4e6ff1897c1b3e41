package machine

import (
	"container/list"
	"maps"
	"time"

	"github.com/locker/locker/backend"
)

const (
	// silence is how long a partition must hear from nobody to suspect a pause.
	silence = backend.AddressLife / 2
	// wakesPerHeartbeat bounds a heartbeat's result.
	wakesPerHeartbeat = 1024
)

// Partition is what a group of keys shares: the fence counter, and the addresses of
// their waiters. The zero Partition is ready to use.
type Partition struct {
	// Delay is what is left of a lock delay. The caller gives a [backend.DelayError] its cause.
	Delay time.Duration

	fence     int64 // the last one issued or set aside, for any key
	addresses map[string]*address
	epoch     int64 // the last one given out

	heard time.Time // from any address
	// The latest silence that has ended.
	silenceBegan, graceEnds time.Time
}

// address is a client that waits.
type address struct {
	heard time.Time
	beat  int64
	epoch int64 // 0 after a place was dropped, until the client is next heard

	// Its wake-ups that it has not reported as received.
	mail    list.List // of backend.Wake, in order
	byToken map[string]*list.Element
}

func (a *address) ends() time.Time { return a.heard.Add(backend.AddressLife) }

func (a *address) forgotten(now time.Time) bool { return now.Sub(a.heard) >= backend.AddressMemory }

// nextFence follows the clock, so that fences also rise across a loss of all state,
// for the sake of a resource that outlives it.
func (p *Partition) nextFence(now time.Time, floor int64) int64 {
	p.fence = max(p.fence+1, now.UnixMicro(), floor)
	return p.fence
}

// address returns nil if the partition does not know the name.
func (p *Partition) address(name string, now time.Time) *address {
	if a := p.addresses[name]; a != nil && !a.forgotten(now) {
		return a
	}
	return nil
}

func (p *Partition) addAddress(name string) *address {
	if p.addresses == nil {
		p.addresses = make(map[string]*address)
	}
	a := &address{byToken: make(map[string]*list.Element)}
	p.addresses[name] = a
	return a
}

// hear notes a heartbeat, or a request that counts as one.
func (p *Partition) hear(name string, beat int64, now time.Time) *address {
	if p.silent(now) {
		p.silenceBegan, p.graceEnds = p.heard, now.Add(backend.AddressLife)
	}
	a := p.address(name, now)
	if a == nil {
		a = p.addAddress(name)
	}
	if a.epoch == 0 {
		// Epochs follow the clock, so that a partition that has lost all its state does
		// not give a client the epoch that it had before.
		p.epoch = max(p.epoch+1, now.UnixMicro())
		a.epoch = p.epoch
	}
	p.heard, a.heard, a.beat = now, now, max(a.beat, beat)
	return a
}

func (p *Partition) silent(now time.Time) bool { return now.Sub(p.heard) > silence }

// spares reports whether a lapsed address keeps its places, because a pause of the store
// may be to blame. Only an address that was keeping up when the silence began is spared,
// so a dead one is spared at most once. A nil address is one that is not known.
func (p *Partition) spares(a *address, now time.Time) bool {
	began := p.heard
	if !p.silent(now) {
		if !now.Before(p.graceEnds) {
			return false
		}
		began = p.silenceBegan
	}
	if a == nil {
		return began.IsZero() // the partition is new, so it may have lost its addresses
	}
	return began.Sub(a.heard) <= silence
}

// Heartbeat is [backend.Features.QueueHeartbeat]. Afterwards the caller advances the
// keys that are due; see [Key.Due].
func (p *Partition) Heartbeat(req *backend.HeartbeatRequest, now time.Time) backend.HeartbeatResult {
	a := p.hear(req.Address, req.Beat, now)
	for _, wake := range req.Received {
		if e := a.byToken[wake.Token]; e != nil && e.Value.(backend.Wake).Attempt <= wake.Attempt {
			a.mail.Remove(e)
			delete(a.byToken, wake.Token)
		}
	}
	res := backend.HeartbeatResult{Epoch: a.epoch, More: a.mail.Len() > wakesPerHeartbeat}
	for e := a.mail.Front(); e != nil && len(res.Wakes) < wakesPerHeartbeat; e = e.Next() {
		res.Wakes = append(res.Wakes, e.Value.(backend.Wake))
	}
	return res
}

// post keeps a wake-up for the address's heartbeats, if it sends any.
func (a *address) post(wake backend.Wake) {
	if e := a.byToken[wake.Token]; e != nil {
		e.Value = wake
	} else if a.beat > 0 {
		a.byToken[wake.Token] = a.mail.PushBack(wake)
	}
}

// Sweep frees the addresses that are forgotten, and returns how many are left.
func (p *Partition) Sweep(now time.Time) int {
	maps.DeleteFunc(p.addresses, func(_ string, a *address) bool { return a.forgotten(now) })
	return len(p.addresses)
}
