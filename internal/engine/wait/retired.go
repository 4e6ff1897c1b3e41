package wait

import (
	"time"

	"github.com/locker/locker/backend"
)

// retired has the tokens that have lately left the table. Heartbeats repeat wake-ups,
// and one for a token that has since been won must not be answered with a release.
//
// It keeps two generations, and drops the older every [backend.AddressLife].
type retired struct {
	newer, older map[string]struct{}
	newerSince   time.Duration
	// Every token that left the table after complete is in newer or older.
	complete time.Duration
}

func (r *retired) add(token string) {
	if r.newer == nil {
		r.newer = make(map[string]struct{})
	}
	r.newer[token] = struct{}{}
}

func (r *retired) has(token string) bool {
	_, inNewer := r.newer[token]
	_, inOlder := r.older[token]
	return inNewer || inOlder
}

func (r *retired) forgetOld(now time.Duration) {
	if now-r.newerSince >= backend.AddressLife {
		*r = retired{older: r.newer, newerSince: now, complete: r.newerSince}
	}
}

func (r *retired) forgetAll(now time.Duration) { *r = retired{newerSince: now, complete: now} }

// neverWon reports whether it is safe to release the token of a wake-up, which is not in
// the table. The token was still waiting when the heartbeat that the wake-up names was
// sent, so a caller can only have won it later. If the record reaches back that far and
// lacks the token, no caller has.
func (r *retired) neverWon(wake backend.Wake) bool {
	return wake.Beat > beatAt(r.complete) && !r.has(wake.Token)
}
