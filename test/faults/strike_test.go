package faults

import (
	"time"

	"github.com/locker/locker/internal/testkit/faultproxy"
)

// A strike is a fault that takes some time and is aimed at a key. It returns
// when the fault is over. Strikes come one after another.
type strike func(r *run, key string)

// overtake has a worker hold key and disables it until a rival has had the key.
func (r *run) overtake(key string, disable func(*seat)) *seat {
	s := pick(r.rng, r.seats...)
	asked := now()
	s.process.Send("hold " + key)
	r.await("the victim to hold "+key, func() bool { return r.victim.Asked > asked })
	disable(s)
	disabled := now()
	r.await("a rival to take "+key, func() bool { return r.lastWriter[key] > disabled })
	return s
}

// finish lets a victim write.
func (r *run) finish(s *seat) {
	var before int
	r.locked(func() { before = r.victims })
	s.process.Send("finish")
	r.await("the victim to write", func() bool { return r.victims > before })
}

func silenceHolder(r *run, key string) {
	s := r.overtake(key, func(s *seat) { s.network.each((*faultproxy.Proxy).Silence) })
	s.network.each((*faultproxy.Proxy).Unsilence)
	r.finish(s)
}

func freezeHolder(r *run, key string) {
	s := r.overtake(key, func(s *seat) { s.process.Freeze() })
	s.process.Thaw()
	r.finish(s)
}

func killHolder(r *run, key string) {
	r.hire(r.overtake(key, (*seat).dismiss))
}

func freezeServer(r *run, key string) {
	r.plant(r.endpoint, key)
	s := r.serverOf(key)
	s.Freeze()
	time.Sleep(200*time.Millisecond + upTo(r.rng, time.Second))
	s.Thaw()
}

// freezeUnderLoad stops a server just as the renewals of many locks fall due.
// The pause is about half of what their leases allow for. Their worker meets no
// glitch meanwhile: each can cost it seconds, and then a loss would be right.
func freezeUnderLoad(r *run, key string) {
	r.plant(r.endpoint, key)
	worker, server := pick(r.rng, r.seats...), r.serverOf(key)
	var before int
	r.locked(func() { before, r.burdened = len(r.history.burdens), false })
	worker.process.Send("burden")
	r.await("the worker to take up its burden", func() bool { return r.burdened })

	worker.spared.Store(true)
	defer worker.spared.Store(false)
	time.Sleep(burdenTTL / 5)
	server.Freeze()
	time.Sleep(burdenTTL * 3 / 10)
	server.Thaw()
	r.await("the worker to put down its burden", func() bool { return len(r.history.burdens) > before })
}

// stepClockBack returns once the clocks have caught up. Until then a loss of data
// would let fences fall.
func stepClockBack(r *run, key string) {
	const step = 1500 * time.Millisecond
	r.plant(r.endpoint, key)
	for _, s := range r.servers {
		s.StepClock(-step)
	}
	time.Sleep(step + step/10)
}

func stepClockForward(r *run, key string) {
	r.plant(r.endpoint, key)
	for _, s := range r.servers {
		s.StepClock(2 * canaryTTL)
	}
}

// restartServer brings a master back before any failover, so that its replica
// copies whatever it has kept. In a quorum it restarts two nodes in turn, which
// is what it takes to leave a lock in a minority.
func restartServer(r *run, key string) {
	if len(r.Addrs) > 1 {
		last := r.servers[len(r.servers)-1]
		holder := r.canaryHolder()
		last.Kill()
		r.plantWith(holder, key)
		last.Restart()
	} else {
		r.plant(r.endpoint, key)
	}
	r.serverOf(key).Restart()
}

// failOver kills a master whose replica has fallen behind.
func failOver(r *run, key string) {
	if r.primary != nil {
		r.plant(r.endpoint, key)
		r.replica.Freeze()
		r.plantUnreplicated(r.endpoint, key, r.primary.synchronous())
		r.primary.Kill()
		r.replica.Kill() // with what it had been sent and had not read
		r.replica.Restart()
		r.promoteReplica()
		r.replica = r.primary.startReplica()
		return
	}
	master := r.masterOf(key)
	replica := r.replicaOf(r.t, master)
	r.plant(r.endpoint, key)
	master.Do("ACL", "SETUSER", "default", "-psync", "-sync") // until it restarts
	master.Do("CLIENT", "KILL", "TYPE", "replica")
	r.plantUnreplicated(r.endpoint, key, r.Replicas > 0)
	master.Kill()
	r.promote(r.t, replica)
	master.Restart()
	r.demote(master, replica)
}

// splitBrain fails over from a master that lives on, and serves those clients
// that have not heard.
func splitBrain(r *run, key string) {
	if r.primary != nil {
		old := r.primary
		r.plant(r.endpoint, key)
		r.promoteReplica()
		r.plantUnreplicated(old.direct(), key, old.synchronous())
		old.Kill()
		r.replica = r.primary.startReplica()
		return
	}
	master := r.masterOf(key)
	replica := r.replicaOf(r.t, master)
	r.plant(r.endpoint, key)
	r.promote(r.t, replica)
	r.plantUnreplicated(endpoint{Addrs: []string{master.Addr}, Replicas: r.Replicas}, key, r.Replicas > 0)
	time.Sleep(500 * time.Millisecond)
	r.demote(master, replica)
}

// promoteReplica makes the SQL replica the primary, and leads new connections to it.
func (r *run) promoteReplica() {
	r.replica.Promote()
	r.primary, r.replica = r.replica, nil
	addr := r.primary.direct().Database
	r.address.Retarget(addr)
	for _, s := range r.seats {
		s.network.each(func(p *faultproxy.Proxy) { p.Retarget(addr) })
	}
}

func migrateSlot(r *run, key string) {
	r.plant(r.endpoint, key)
	m := r.cluster.BeginMigration(key)
	for _, step := range []func(){func() {}, func() { m.Move(key) }, m.MoveAll} {
		step()
		time.Sleep(100 * time.Millisecond)
	}
	m.Finish()
}

// evictLocks leaves the servers no memory for a moment, several times, so that they
// evict every key that has an expiry. Their policy stays for the rest of the run.
func evictLocks(r *run, key string) {
	limit := func(bytes string) {
		for _, s := range r.servers {
			s.Do("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
			s.Do("CONFIG", "SET", "maxmemory", bytes)
		}
	}
	// A client reads the policy once a second, if no glitch is in the way.
	limit("1gb")
	for range 3 {
		time.Sleep(time.Second)
		r.awaitProgress(key, "a change of policy")
	}
	r.plant(r.endpoint, key)
	for range 10 {
		limit("1")
		time.Sleep(20 * time.Millisecond)
		limit("1gb")
		time.Sleep(100 * time.Millisecond)
	}
}
