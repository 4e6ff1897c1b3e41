package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/locker/locker/backend"
)

const (
	defaultTTL = 10 * second

	// Workers and candidates meet changes and faults until the time churn. Most stay until
	// workersEnd.
	churn, workersEnd = 20 * second, 70 * second
)

var workloads = map[string]func(*draft){
	"mixed": mixed, "quorum": mixedOnQuorum, "crowd": crowd, "fleet": fleet,
	"shards": seats, "workers": workers, "leaders": leaders, "hot": hot, "amnesia": amnesia,
}

// draft is a plan that is being drawn.
type draft struct {
	plan
	dice
}

func draw(workload string, seed uint64) *plan {
	d := &draft{plan{seed: seed, nodes: 1}, newDice(seed, workload)}
	d.latency = pick(d.dice, ms, 5*ms, 40*ms)
	d.jitter = pick(d.dice, time.Microsecond, d.latency/2)
	workloads[workload](d)
	slices.SortStableFunc(d.faults, func(a, b fault) int { return cmp.Compare(a.from, b.from) })
	return &d.plan
}

// addClients adds n clients. Each has one of the given kinds of queue.
func (d *draft) addClients(n int, queues ...queueing) {
	for range n {
		d.clients = append(d.clients, client{queue: pick(d.dice, queues...), noBatch: d.oneIn(4)})
	}
}

// add fills in what a job leaves open: by default it locks the key "k" briefly.
func (d *draft) add(j job) {
	j.method, j.ttl, j.hold = cmp.Or(j.method, lock), cmp.Or(j.ttl, defaultTTL), cmp.Or(j.hold, d.between(ms, 20*ms))
	if j.keys == nil {
		j.keys = []string{"k"}
	}
	d.jobs = append(d.jobs, j)
}

// addFaults adds up to most faults, which start before end. Some runs get none, since
// the checks are strictest then.
func (d *draft) addFaults(most int, end time.Duration, kinds ...faultKind) {
	if kinds == nil {
		kinds = []faultKind{slow, backlog, deaf, lossy, lossy, cut, kill, pause, evict, restart}
	}
	for range d.count(0, most) {
		f := fault{kind: pick(d.dice, kinds...), client: all, node: all}
		f.from = d.between(0, end)
		f.to = f.from + d.between(100*ms, pick(d.dice, 2*second, 6*second, 15*second))
		if d.nodes > 1 && !d.oneIn(3) {
			f.node = d.IntN(d.nodes)
		}
		switch f.kind {
		case slow, backlog, deaf, lossy, cut:
			f.client = pick(d.dice, all, d.IntN(len(d.clients)), d.IntN(len(d.clients)))
		case kill:
			f.client, f.node, f.to = d.IntN(len(d.clients)), all, never
		case evict:
			f.key, f.to = pick(d.dice, d.keys()...), f.from
		case restart:
			f.to = f.from + d.between(100*ms, second)
		}
		d.faults = append(d.faults, f)
	}
}

// mixed has a few clients of every kind make every kind of call.
func mixed(d *draft) {
	d.addClients(d.count(2, 6), heartbeats, heartbeats, heartbeats, pick(d.dice, heartbeats, polls, rechecks, noQueue))
	d.addCalls(lock, lock, lock, lock, tryLock, once, once, result, byName, pick(d.dice, lock, lockAll), pick(d.dice, lock, lockAny))
}

func mixedOnQuorum(d *draft) {
	d.nodes = pick(d.dice, 3, 3, 5)
	d.addClients(d.count(2, 4), noQueue)
	d.addCalls(lock, lock, lock, tryLock, byName, lockAll, lockAny)
}

// addCalls adds half a minute of calls on a few keys, with faults.
func (d *draft) addCalls(methods ...method) {
	const length = 30 * second
	for i := range d.clients {
		d.clients[i].turn = pick(d.dice, 0, 0, 0, 50*ms)
	}
	keys := []string{"a", "b", "c", "d"}[:d.count(1, 4)]
	for range d.count(20, 120) {
		j := job{
			client: d.IntN(len(d.clients)), at: d.between(0, length), method: pick(d.dice, methods...),
			keys: []string{pick(d.dice, keys...)}, ttl: pick(d.dice, 2*second, defaultTTL, defaultTTL, 15*second),
			hold: d.between(ms, pick(d.dice, 20*ms, 300*ms, second)),
		}
		if d.oneIn(25) {
			j.hold = d.between(3*second, 15*second)
		}
		if j.method != tryLock && j.method != result && d.oneIn(4) {
			j.patience = d.between(ms, pick(d.dice, 100*ms, 5*second))
		}
		if j.method == lockAll || j.method == lockAny {
			j.keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key != j.keys[0] && d.oneIn(3) })
		}
		if j.method == once {
			j.fingerprint = pick(d.dice, "", "x", "x", "y")
		} else if d.nodes == 1 {
			j.mode = pick(d.dice, backend.Mode{}, backend.Mode{}, backend.Mode{Shared: true}, backend.Mode{Permits: 3})
			j.weight = min(j.mode.Permits, pick(d.dice, 1, 1, 2, 3))
		}
		if j.method == byName {
			j = job{client: j.client, at: j.at, method: byName, keys: j.keys, hold: j.hold}
		}
		j.yields = d.oneIn(4)
		d.add(j)
	}
	d.addFaults(5, length)
}

// crowd has hundreds of one client's callers wait behind a holder, with latecomers
// behind them. The first of the crowd may give up just as the holder unlocks, or their
// client may die.
func crowd(d *draft) {
	d.addClients(3, heartbeats, heartbeats, polls)
	release := d.between(8*second, 14*second)
	d.add(job{hold: release})
	n := d.count(100, 300)
	mode, quitters := pick(d.dice, backend.Mode{}, backend.Mode{Shared: true}, backend.Mode{Permits: 8}), pick(d.dice, 0, n-20)
	spacing, quit := pick(d.dice, time.Microsecond, 5*ms), release+d.between(0, 4*d.latency)
	for i := range n {
		j := job{client: 1, at: second + time.Duration(i)*spacing, mode: mode}
		if i < quitters {
			j.patience = quit - j.at
		}
		d.add(j)
	}
	for range d.count(1, 3) {
		d.add(job{client: 2, at: d.between(4*second, release)})
	}
	if kind := pick(d.dice, "", kill, backlog, deaf); kind != "" {
		d.faults = append(d.faults, fault{kind: kind, span: span{release - d.between(0, 4*second), never}, client: 1, node: all})
	}
	d.addFaults(2, release+second)
}

// fleet has dozens of clients wait a long time for a few keys. Many of them may die.
func fleet(d *draft) {
	d.addClients(d.count(12, 40), heartbeats)
	release, keys := d.between(20*second, 30*second), numbered(d.count(1, 3))
	for _, key := range keys {
		d.add(job{keys: []string{key}, at: d.between(0, ms), hold: release})
	}
	each, deadly := d.count(4, 16), d.oneIn(3)
	for c := 1; c < len(d.clients); c++ {
		for range each {
			d.add(job{client: c, keys: []string{pick(d.dice, keys...)}, at: d.between(second, 4*second)})
		}
		if deadly && !d.oneIn(4) {
			d.faults = append(d.faults, fault{kind: kill, span: span{release + d.between(-4*second, second), never}, client: c, node: all})
		}
	}
	d.addFaults(2, release+second)
}

// seats has as many calls of LockAny as there are free keys, and perhaps some standbys.
func seats(d *draft) {
	d.addClients(d.count(2, 20), heartbeats)
	each := d.count(4, 12)
	keys := numbered(each * len(d.clients))
	for i := range len(keys) + pick(d.dice, 0, 0, 4) {
		j := job{client: i % len(d.clients), method: lockAny, keys: keys, at: d.between(0, ms), hold: d.between(10*second, 12*second)}
		if i >= len(keys) {
			j.at += 5 * second
		}
		d.add(j)
	}
	d.addFaults(1, 12*second)
}

// workers has a group share out shards, while its members come and go. Some may have another list.
func workers(d *draft) {
	d.addClients(d.count(2, 8), heartbeats, heartbeats, polls, rechecks, noQueue)
	keys := numbered(d.count(3, 40))
	lists := [][]string{keys[1:], pick(d.dice, keys[1:], keys[1:], keys[:len(keys)-1])}
	for c := range d.clients {
		j := job{client: c, method: worker, keys: pick(d.dice, lists...), at: d.between(0, pick(d.dice, ms, churn/2)), until: workersEnd}
		if d.oneIn(3) {
			j.until = j.at + d.between(0, churn/2)
		}
		j.hold = d.between(ms, pick(d.dice, 20*ms, 2*second)) // how long its function takes to stop
		d.add(j)
	}
	d.addFaults(3, churn)
}

// leaders has candidates whose every term fails.
func leaders(d *draft) {
	d.addClients(d.count(1, 4), heartbeats, heartbeats, polls, rechecks, noQueue)
	for c := range d.clients {
		d.add(job{client: c, method: candidate, at: d.between(0, second), until: workersEnd, hold: d.between(second, 3*second)})
	}
	d.addFaults(3, churn)
}

// hot has one client keep a key busy by local hand-off, while others want it too.
func hot(d *draft) {
	const length = 40 * second
	if d.oneIn(2) {
		d.nodes = 3
		d.addClients(d.count(2, 3), noQueue)
	} else {
		d.addClients(d.count(2, 4), heartbeats, heartbeats, rechecks)
	}
	turn := d.between(50*ms, 200*ms)
	for c := range d.clients {
		d.clients[c].turn = turn
		d.add(job{client: c, at: d.between(second, 5*second)})
	}
	for range d.count(3, 8) {
		d.add(job{at: d.between(0, second), until: length, hold: d.between(30*ms, 60*ms)})
	}
	d.addFaults(2, 8*second)
}

// amnesia restarts the store under a waiter whose queue has seen many callers. New
// callers of the waiter's client then keep the key busy.
func amnesia(d *draft) {
	d.addClients(2, heartbeats, heartbeats, rechecks)
	back := d.between(6*second, 8*second)
	d.add(job{hold: 20 * second})
	for range d.count(100, 300) {
		d.add(job{at: d.between(second, 2*second), patience: 2 * second})
	}
	d.add(job{client: 1, at: 2500 * ms})
	d.faults = append(d.faults, fault{kind: restart, span: span{back - 100*ms, back}, client: all, node: all})
	for range d.count(40, 80) {
		d.add(job{client: 1, at: back + d.between(0, 10*ms), until: 25 * second, hold: d.between(20*ms, 60*ms)})
	}
	d.addFaults(1, back, slow, deaf, lossy)
}

func numbered(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("k%03d", i)
	}
	return keys
}
