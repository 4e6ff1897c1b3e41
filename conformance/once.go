package conformance

import (
	"time"

	"github.com/locker/locker/backend"
)

var remember = backend.ReleaseRequest{Remember: long}

var onceRules = []rule{
	{"Once", "While a key is remembered, requests with Once get Done and no lease, and others are served as ever.", func(t *trial) {
		t.needs(t.Once, "Once")
		t.actor("worker that fails", once).takes().releases()
		t.actor("worker", once).takes().release(remember, nil)
		late := t.actor("latecomer", once)
		late.gets(backend.Done)
		late.isLost()
		t.actor("caller without Once").takes().releases()
		late.gets(backend.Done)
	}},
	{"OnceForgets", "A key is remembered for as long as Remember says.", func(t *trial) {
		t.needs(t.Once, "Once")
		worker := t.actor("worker", once).takes()
		start := time.Now()
		worker.release(backend.ReleaseRequest{Remember: t.short}, nil)
		t.actor("next worker", once).awaits()
		t.lasted("a record", start, t.short)
	}},
	{"OnceNeedsLease", "The record is atomic with the release, so a token that does not hold the key records nothing.", func(t *trial) {
		t.needs(t.Once, "Once")
		t.actor("stranger", once).release(remember, backend.ErrLost)
		t.actor("worker", once).takes()
	}},
	{"OnceResent", "A resent Release that finds its own record succeeds.", func(t *trial) {
		t.needs(t.Once, "Once")
		worker := t.actor("worker", once).takes()
		worker.release(remember, nil)
		worker.release(remember, nil)
		t.actor("stranger", once).release(remember, backend.ErrLost)
	}},
	{"OnceDismissesWaiters", "When a key is remembered, its waiters with Once get Done, and keep neither a lease nor a place.", func(t *trial) {
		t.needs(t.Once && t.Listen != nil, "Once and Listen")
		worker := t.actor("worker", once).takes()
		waiters := t.lineUp(3, once)
		worker.release(remember, nil)
		for _, i := range []int{2, 0, 1} {
			waiters[i].gets(backend.Done)
		}
		t.actor("caller without Once").takes()
	}},
}
