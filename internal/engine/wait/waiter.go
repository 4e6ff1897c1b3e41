package wait

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/locker/locker/internal/engine/lease"
	"github.com/locker/locker/internal/engine/rpc"
)

// waiter is a call's membership of a group. One goroutine at a time calls its methods.
type waiter struct {
	table *Table
	terms *Terms
	alone bool        // what it wins is all that its call wants
	timer *time.Timer // for sleep
	bell  chan struct{}

	// The table's mutex guards the rest.
	group      *group
	prev, next *waiter
	prompted   bool  // it leads the group, and should make an attempt now
	passed     *Turn // whose lease it has been given
}

// newWaiter returns a waiter for all of keys or for any one of them, as terms say.
func (t *Table) newWaiter(keys []string, terms *Terms, alone bool) *waiter {
	w := t.spareWaiters.Get().(*waiter)
	w.table, w.terms, w.alone = t, terms, alone
	if id := t.groupIDOf(keys, terms, alone); id.sharing != private {
		t.mu.Lock()
		defer t.mu.Unlock()
		if g := t.sharedGroup(id, keys); g != nil {
			g.add(w)
			return w
		}
	}
	(&group{table: t, keys: keys}).add(w)
	return w
}

// ring has the waiter look at its state again. The caller holds the mutex.
func (w *waiter) ring() {
	select {
	case w.bell <- struct{}{}:
	default:
	}
}

// sleep waits for the bell, for d at most. It also returns when ctx ends or closing is closed.
func sleep(ctx context.Context, closing, bell <-chan struct{}, timer **time.Timer, d time.Duration) {
	if *timer == nil {
		*timer = time.NewTimer(d)
	} else {
		(*timer).Reset(d)
	}
	defer (*timer).Stop()
	select {
	case <-ctx.Done():
	case <-closing:
	case <-bell:
	case <-(*timer).C:
	}
}

// attempt is the progress of one call of try.
type attempt struct {
	asked   bool  // the places that are outside the queues have been asked about
	failure error // of that exchange, if it ran on the waiter's goroutine

	following time.Time // since when it has waited for the leader's answer
}

// try takes an attempt to its end. It asks the store only about keys where the group has no
// place in a queue. For the others it repeats the store's last answer.
func (w *waiter) try(ctx context.Context, a attempt) (Grant, error) {
	t := w.table
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		var g Grant
		var err error
		pause := never
		switch {
		case w.passed != nil:
			g, err = w.takeOver(ctx)
			pause = 0
		case w.group.leader() == w:
			g, pause, err = w.lead(ctx, &a)
		default:
			pause, err = w.follow(&a)
		}
		if g.Lease != nil || err != nil {
			return g, err
		}
		if pause == 0 {
			continue
		}

		w.unlocked(func() { sleep(ctx, t.Life.Accepting.Done(), w.bell, &w.timer, pause) })
		switch {
		case ctx.Err() != nil:
			return Grant{}, w.waitEnded(ctx)
		case t.Life.Accepting.Err() != nil:
			return Grant{}, rpc.ErrClosed
		}
	}
}

// unlocked runs fn without the mutex, which the caller holds.
func (w *waiter) unlocked(fn func()) {
	w.table.mu.Unlock()
	defer w.table.mu.Lock()
	fn()
}

// waitEnded is the error for an attempt whose context ends before it has an answer.
// A request that the store has left unanswered counts for every member of the group.
func (w *waiter) waitEnded(ctx context.Context) error {
	g := w.group
	if answer := g.latestAnswer(); Retryable(answer) {
		return rpc.WaitEnded(ctx, answer)
	}
	if g.exchanges > 0 {
		return w.table.sender.Failed(ctx, ctx, ctx.Err())
	}
	return rpc.WaitEnded(ctx, nil)
}

// follow takes the next step of an attempt by a member that does not lead. It waits for
// the leader's answer, since only the store can say that a key is busy. If the leader has
// not asked after the operation timeout, an older answer will do: middleware may be
// keeping the leader out until this very attempt has returned.
func (w *waiter) follow(a *attempt) (pause time.Duration, _ error) {
	if answer := w.answerLocked(); answer != nil {
		return 0, answer
	}
	a.following = cmp.Or(a.following, time.Now())
	if left := w.table.Timeout - time.Since(a.following); left > 0 {
		return left, nil
	}
	if answer := w.group.latestAnswer(); w.group.exchanges == 0 && Retryable(answer) {
		return 0, answer
	}
	return w.table.Timeout, nil
}

// lead takes the next step of the leader's attempt. It returns the outcome, or else how
// long to wait for the bell before the next step. The caller holds the mutex.
func (w *waiter) lead(ctx context.Context, a *attempt) (_ Grant, pause time.Duration, _ error) {
	g := w.group
	if w.prompted {
		w.prompted, *a = false, attempt{} // what the attempt has heard so far is out of date
	}
	// A sweep waits for its whole round, so that it takes the earliest free key.
	if pause := g.sweep.waitFor(w.table.Keeper); pause > 0 {
		return Grant{}, pause, nil
	}
	for _, p := range g.places {
		if won, ok := w.collect(p); ok {
			return won, 0, nil
		}
	}
	pause, err := w.pursue(ctx, a)
	return Grant{}, pause, err
}

// pursue is the step of a leader that has no grant. It asks the store what the attempt
// has yet to ask, and returns the answer once it needs no more replies.
func (w *waiter) pursue(ctx context.Context, a *attempt) (pause time.Duration, _ error) {
	g := w.group
	sweeps := g.terms.Any && len(g.places) > 1
	if sweeps {
		if ctx.Err() != nil {
			return 0, w.waitEnded(ctx)
		}
		if round := g.nextRound(); len(round) > 0 {
			g.sweepOn(ctx, round)
			return 0, nil
		}
	}

	answer := g.latestAnswer()
	switch {
	case answer != nil && !Retryable(answer):
		return 0, answer
	case a.failure != nil && !Retryable(a.failure):
		return 0, a.failure
	case a.failure != nil:
		answer = a.failure
	case !a.asked && sweeps:
		a.asked = true
		if places := g.outside(); len(places) > 0 && g.joinsQueues() {
			g.askInBackground(ctx, plan{join: true, newWork: true}, places)
		}
	case !a.asked:
		a.asked, a.failure = true, w.ask(ctx)
		return 0, nil
	}

	pause = g.followUp(ctx)
	if a.failure == nil && (answer == nil || g.awaitsAnswers()) {
		return pause, nil
	}
	if sweeps && !g.joinsQueues() {
		g.sweepAgain()
	}
	if ctx.Err() == nil {
		g.setAnswer(answer)
	}
	return 0, answer
}

// outside returns the places that an attempt has to ask about.
func (g *group) outside() (places []*place) {
	for _, p := range g.places {
		if p.state <= outside && p.exchange == nil {
			places = append(places, p)
		}
	}
	return places
}

// awaitsAnswers reports whether an attempt has to wait for requests that are on their
// way. Once the group is in a queue, it waits only for places that have never had an answer.
func (g *group) awaitsAnswers() bool {
	inQueue := g.inQueue()
	return slices.ContainsFunc(g.places, func(p *place) bool { return p.exchange != nil && (p.answer == nil || !inQueue) })
}

// ask runs an exchange on this goroutine for the places that are outside the queues.
// The caller holds the mutex, which ask gives up meanwhile.
func (w *waiter) ask(ctx context.Context) (err error) {
	g := w.group
	if places := g.outside(); len(places) > 0 {
		e := g.newExchange(plan{join: g.joinsQueues(), newWork: g.terms.Ticket == ""}, places)
		w.unlocked(func() { err = e.run(ctx) })
	}
	return err
}

// collect makes a lease of a place's grant, if it has one. The caller holds the mutex.
func (w *waiter) collect(p *place) (Grant, bool) {
	won, ok := p.grant()
	if !ok {
		return Grant{}, false
	}
	p.reset()
	w.group.sweep.misses = 0
	g := w.table.keep(won, w.terms, w.alone)
	if w.group.id.sharing != private {
		g.Turn = w.group.startTurn(p, g)
	}
	return g, true
}

// takeOver makes a grant of the lease that was passed to the waiter. It returns neither
// a grant nor an error if the lease is of no more use. The caller holds the mutex,
// which takeOver gives up meanwhile.
func (w *waiter) takeOver(ctx context.Context) (Grant, error) {
	turn := w.passed
	var fence int64
	var ok bool
	w.unlocked(func() { fence, ok = turn.nextFence(ctx) })
	if !ok && ctx.Err() != nil {
		return Grant{}, rpc.WaitEnded(ctx, w.group.answer) // leave passes the lease on
	}
	w.passed = nil
	if !ok {
		w.unlocked(func() { lease.AwaitBriefly(w.table.Keeper.ReleaseLater(turn.abort())) })
		return Grant{}, nil
	}
	return Grant{Lease: turn.lease, Fence: fence, Turn: turn}, nil
}

// answerLocked returns what stands in the waiter's way, or nil if that is not known.
func (w *waiter) answerLocked() error {
	g := w.group
	if g.leader() != w && (g.answer == nil || len(g.places) > 1) {
		return g.answer // the leader's, which spares each follower a pass over all the places
	}
	if answer := g.latestAnswer(); Retryable(answer) {
		return answer
	}
	return g.answer
}

// answer is answerLocked for a waiter that may be nil.
func (w *waiter) answer() error {
	if w == nil {
		return nil
	}
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	return w.answerLocked()
}

// tend follows up the group's wake-ups, if the waiter leads it. It reports whether an
// attempt would now get further than the last. If not, it returns how long the waiter
// can be left alone, unless the bell rings.
func (w *waiter) tend(ctx context.Context, limit time.Duration) (news bool, idle time.Duration, bell <-chan struct{}) {
	if w == nil {
		return false, limit, nil
	}
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	g := w.group
	leads := g.leader() == w
	if w.passed != nil || leads && (w.prompted || g.settled()) {
		return true, 0, nil
	}
	g.tellHolders()
	if leads {
		limit = min(limit, g.followUp(ctx))
	}
	return false, limit, w.bell
}

// leave ends the waiter, which must not be used again, and returns the releases that
// the store is owed.
func (w *waiter) leave() []lease.Release {
	t := w.table
	t.mu.Lock()
	owed := w.group.remove(w)
	passed := w.passed
	t.mu.Unlock()

	*w = waiter{bell: w.bell, timer: w.timer}
	t.spareWaiters.Put(w)
	if passed != nil && !passed.Pass() {
		owed = append(owed, passed.abort())
	}
	return owed
}
