package sqlstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/locker/locker/internal/store/machine"
	"github.com/locker/locker/internal/store/sqlconn"
)

// A batch loads its keys with the server's time, runs the machine on each, and commits those that
// have changed. A key that another client has changed meanwhile loses, and its calls try again.

// sendCalls is a lane's way to the database.
func (s *Store) sendCalls(ctx context.Context, booked slots, calls []*call) error {
	slices.SortStableFunc(calls, func(a, b *call) int { return bytes.Compare(a.hash[:], b.hash[:]) })
	runs, first := make([]*keyRun, 0, len(calls)), 0
	for i, c := range calls {
		c.err, c.again, c.pause = nil, false, 0
		if i+1 == len(calls) || calls[i+1].hash != c.hash {
			runs, first = append(runs, &keyRun{hash: c.hash, calls: calls[first : i+1]}), i+1
		}
	}
	requested := slices.ContainsFunc(calls, func(c *call) bool { return c.purpose <= forAcquire })

	runs, err := s.shortcut(ctx, runs)
	if err == nil && len(runs) > 0 {
		err = s.exchange(ctx, booked, runs)
	}
	for _, r := range runs {
		r.fail(err)
	}
	if requested && err == nil {
		s.sweepSoon()
	}
	return err
}

// exchange finishes the runs' calls, or else returns the error for those that are left.
func (s *Store) exchange(ctx context.Context, booked slots, runs []*keyRun) error {
	began := time.Now()
	w, err := s.loadKeys(ctx, runs)
	if err != nil {
		return err
	}
	booked.forgetOld()

	out, size := &changes{server: w.server}, 0
	var writers []*keyRun
	for _, r := range runs {
		if r.unloaded || size > maxBatchBytes {
			r.retry(0)
			continue
		}
		switch err := r.run(w); {
		case err != nil:
			r.fail(err)
		case r.change == nil:
			r.finish()
		default:
			if wait := booked.plan(r.change, &r.row, w.now, time.Since(began)); wait > 0 {
				r.retry(wait)
				continue
			}
			out.keys, writers, size = append(out.keys, r.change), append(writers, r), size+r.change.size()
		}
	}
	if len(writers) == 0 {
		return nil
	}

	v, err := s.commit(ctx, w, out)
	if err != nil {
		return err
	}
	for i, r := range writers {
		switch {
		case !v.lost[i]:
			booked.use(r.hash)
			s.listeners.wake(r.wakes)
			if r.unfinished {
				s.upkeep.advancer.Soon()
			}
			r.finish()
		case v.booked[i] > 0:
			r.retry(booked.book(r.change, v.booked[i], v.now))
		default:
			r.guarded = append(r.guarded, v.guarded[i]...)
			r.retry(0)
		}
	}
	return nil
}

// world is a snapshot, with the machine's view of what its keys share.
type world struct {
	*snapshot
	life      serverLife
	partition *machine.Partition
}

// maxParts is how many keys that are not small one batch takes on, so that it ends in time.
const maxParts = 32

// loadKeys loads what the runs need. Keys that are not small take a second load.
func (s *Store) loadKeys(ctx context.Context, runs []*keyRun) (*world, error) {
	q := &query{keys: make([]hash, len(runs))}
	for i, r := range runs {
		q.keys[i] = r.hash
		for _, c := range r.calls {
			if a := c.need.address; a != "" && !slices.Contains(q.addresses, a) {
				q.addresses = append(q.addresses, a)
			}
		}
	}
	w, err := s.load(ctx, q)
	if err != nil {
		return nil, err
	}
	var parts []*part
	first := rand.N(len(runs)) // so that no key is always among those that are left over
	for _, r := range slices.Concat(runs[first:], runs[:first]) {
		r.part = r.partToLoad(w.keys[r.hash])
		r.unloaded = r.part != nil && len(parts) == maxParts
		if r.part != nil && !r.unloaded {
			parts = append(parts, r.part)
		}
	}
	if len(parts) > 0 {
		more, err := s.load(ctx, &query{parts: parts})
		if err != nil {
			return nil, err
		}
		if more.server != w.server {
			return nil, notApplied(errServerChanged)
		}
		for _, p := range parts {
			w.keys[p.hash] = more.keys[p.hash]
		}
		maps.Copy(w.addresses, more.addresses)
		w.now = more.now
	}
	w.restore(nil)
	return w, nil
}

var errServerChanged = errors.New("sqlstore: the server changed in the middle of a request")

// restore makes the machine's partition. The caller may add to each address.
func (w *world) restore(add func(*machine.Address)) {
	var addresses []machine.Address
	for _, row := range w.addresses {
		a := machine.Address{Name: row.name, Heard: row.heard.time(), Beat: row.beat, Epoch: row.epoch}
		if add != nil {
			add(&a)
		}
		addresses = append(addresses, a)
	}
	pulse := machine.Pulse{Heard: w.heard.time(), SilenceBegan: w.silenceBegan.time(), GraceEnds: w.graceEnds.time()}
	w.partition = machine.RestorePartition(pulse, addresses)
	w.partition.Delay = w.life.delay.Left
}

// epoch is what a client is told of its address's epoch. A change of server may lose
// places and keep the address, so it changes that too.
func (w *world) epoch(own int64) int64 {
	if own == 0 {
		return 0
	}
	return own + w.life.epoch
}

// commit adds what the machine has changed in the partition to out, and commits it. Those
// changes stand even if every key loses: they only say that a client was heard, or has to ask again.
func (s *Store) commit(ctx context.Context, w *world, out *changes) (*verdict, error) {
	pulse, addresses := w.partition.Save()
	if at(pulse.GraceEnds) != w.graceEnds {
		out.silenceBegan, out.graceEnds = at(pulse.SilenceBegan), at(pulse.GraceEnds)
	}
	for _, a := range addresses {
		old := w.addresses[a.Name]
		row := addressRow{name: a.Name, heard: at(a.Heard), beat: a.Beat, epoch: cmp.Or(a.Epoch, max(old.epoch+1, int64(w.now)))}
		if row != old {
			out.addresses = append(out.addresses, row)
		}
	}
	slices.SortFunc(out.addresses, func(a, b addressRow) int { return cmp.Compare(a.name, b.name) })

	v, err := write(ctx, s, func(ctx context.Context, c *sqlconn.Conn) (*verdict, error) { return s.dialect.commit(ctx, c, out) })
	if err == nil {
		s.epochs.Note(w.life.epoch, time.Now())
	}
	return v, err
}

// size is about how many bytes the change adds to a commit.
func (c *keyChange) size() int {
	n := itemBytes/2*(1+len(c.checks)+len(c.drops)+len(c.puts)+len(c.mail)) + len(c.name)
	for i := range c.puts {
		n += len(c.puts[i].data)
	}
	return n
}
