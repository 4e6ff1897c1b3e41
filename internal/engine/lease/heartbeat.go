package lease

import (
	"context"
	"time"

	"github.com/locker/locker/internal/engine/rpc"
)

// A client that holds a lease sends heartbeats, so that it learns of a restart or
// a failover long before its next renewal, and also if it does not renew.
const (
	heartbeatPause = time.Second
	// checkRetry is the pause before a failed heartbeat, or a failed check of a suspect
	// lease, is tried again. A server that comes back may grant the client's keys again
	// within seconds.
	checkRetry = 200 * time.Millisecond
)

// planHeartbeatLocked has a heartbeat sent within pause, if any lease is held.
func (k *Keeper) planHeartbeatLocked(now instant, pause time.Duration) {
	if k.features.Heartbeat != nil && len(k.schedule) > 0 {
		k.heartbeat = min(k.heartbeat, now+pause)
		k.wakeLocked(k.heartbeat, now)
	}
}

// heartbeatLocked starts a heartbeat if one is due, and plans the next. One that
// hangs does not hold up the next.
func (k *Keeper) heartbeatLocked(now instant) {
	switch {
	case len(k.schedule) == 0 || k.life.Open.Err() != nil:
		k.heartbeat = never
		return
	case now >= k.heartbeat:
		k.heartbeat = never
		k.life.Go(k.sendHeartbeat)
	}
	k.planHeartbeatLocked(now, heartbeatPause)
}

func (k *Keeper) sendHeartbeat() {
	ctx, cancel := context.WithTimeout(k.life.Open, k.sender.Timeout)
	defer cancel()
	err := k.features.Heartbeat(ctx, k.noteChanges)
	if err != nil && !rpc.Final(err) && ctx.Err() == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.planHeartbeatLocked(k.Now(), checkRetry)
	}
}

// noteChanges has every lease checked if the store has seen a server change.
func (k *Keeper) noteChanges(changes uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if changes <= k.changes {
		return
	}
	k.changes, k.changedAt = changes, k.Now()
	k.life.Go(func() {
		for _, n := range k.held() {
			n.Value.verify()
		}
	})
}
