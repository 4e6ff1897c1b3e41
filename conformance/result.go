package conformance

import (
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

var resultRules = []rule{
	{"Result", "Result reports the key's record and its value, whoever holds the key.", func(t *trial) {
		t.needs(t.Result != nil, "Result")
		for _, value := range append(t.someValues(), strings.Repeat("\x00\xffv\n", maxValueBytes/4)) {
			t.key = newKey()
			last := rememberValue(value)
			if t.Fingerprints {
				last.Fingerprint = firstPrint
			}
			t.actor("worker", once).takes().release(last, nil)
			t.hasResult(backend.Result{Done: true, Value: value})
			t.actor("holder without Once").takes()
			t.hasResult(backend.Result{Done: true, Value: value})
		}
	}},
	{"ResultChangesNothing", "Result finds no record of work that has not been done, and takes neither a lease nor a place.", func(t *trial) {
		t.needs(t.Result != nil, "Result")
		t.hasResult(backend.Result{})
		worker := t.actor("worker that fails", once).takes()
		t.hasResult(backend.Result{})
		worker.releases()
		t.hasResult(backend.Result{})
		t.actor("next worker", once).takes()
	}},
	{"ResultLapses", "Result reports no record that has lapsed, even while that is kept for the waiters that it found.", func(t *trial) {
		t.needs(t.Result != nil, "Result")
		worker := t.actor("worker", once).takes()
		if t.Listen != nil {
			t.lineUp(1, wantsValue)
		}
		worker.release(backend.ReleaseRequest{Remember: 10 * time.Millisecond, Value: "result"}, nil)
		t.outlast()
		t.hasResult(backend.Result{})
	}},
}

func (t *trial) hasResult(want backend.Result) {
	got, err := t.nextBackend().Features().Result(t.ctx, backend.ResultRequest{Key: t.key})
	t.note("Result() = done %v, %d bytes, %s", got.Done, len(got.Value), errorText(err))
	t.expect("Result", err, nil)
	t.require(got == want, "Result gave done %v and %.100q, want %v and %.100q", got.Done, got.Value, want.Done, want.Value)
}
