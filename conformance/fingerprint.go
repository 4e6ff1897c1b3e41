package conformance

import (
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

var (
	firstPrint  = strings.Repeat("0123456789abcdef", 4)
	secondPrint = strings.Repeat("0", 64)
)

var fingerprintRules = []rule{
	{"Fingerprints", "With Fingerprints, Done comes with the record's fingerprint, whatever its value and its token.", func(t *trial) {
		t.needs(t.Fingerprints, "Fingerprints")
		for _, token := range []string{"t", strings.Repeat("a", 64)} {
			for _, fingerprint := range []string{firstPrint, ""} {
				for _, value := range t.someValues() {
					t.key = newKey()
					worker := t.actor("worker", once, func(r *backend.AcquireRequest) { r.Token = token }).takes()
					worker.release(backend.ReleaseRequest{Remember: long, Value: value, Fingerprint: fingerprint}, nil)
					t.actor("latecomer", once).getsRecord("", fingerprint)
					if t.Values {
						t.actor("latecomer that wants the value", wantsValue).getsRecord(value, fingerprint)
					}
				}
			}
		}
	}},
	{"FingerprintIsReplaced", "A record's fingerprint replaces any earlier one, outlasts a resend, and only the holder writes it.", func(t *trial) {
		t.needs(t.Fingerprints, "Fingerprints")
		for _, fingerprint := range []string{firstPrint, secondPrint, ""} {
			worker, last := t.actor("worker without Once").takes(), backend.ReleaseRequest{Remember: long, Fingerprint: fingerprint}
			worker.release(last, nil)
			worker.release(last, nil)
			t.actor("stranger").release(backend.ReleaseRequest{Remember: long, Fingerprint: strings.Repeat("f", 64)}, backend.ErrLost)
			t.actor("latecomer", once).getsRecord("", fingerprint)
		}
	}},
	{"FingerprintAwaitsWaiters", "A waiter that a record found in the queue gets its fingerprint with Done, however soon the record lapses.", func(t *trial) {
		t.needs(t.Fingerprints && t.Values && t.Listen != nil, "Fingerprints, Values and Listen")
		for _, value := range t.someValues() {
			t.key = newKey()
			worker := t.actor("worker", once).takes()
			waiter, plain := t.lineUp(1, wantsValue)[0], t.lineUp(1, once)[0]
			worker.release(backend.ReleaseRequest{Remember: 10 * time.Millisecond, Value: value, Fingerprint: firstPrint}, nil)
			t.sleep(100 * time.Millisecond)
			plain.getsRecord("", firstPrint)
			waiter.getsRecord(value, firstPrint)
		}
	}},
}

// someValues returns the empty value, and another if the backend keeps values.
func (t *trial) someValues() []string {
	if t.Values {
		return []string{"", "a:\x00 b\n"}
	}
	return []string{""}
}

func (a *actor) getsRecord(value, fingerprint string) {
	got := a.gets(backend.Done)
	a.t.require(got.Value == value && got.Fingerprint == fingerprint,
		"%s got the value %.100q and the fingerprint %q, want %q and %q", a.name, got.Value, got.Fingerprint, value, fingerprint)
}
