package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locker/locker"
)

// safeguard has the settings that decide whether a lock that a server has forgotten
// can get a second holder.
type safeguard struct {
	delay time.Duration // the lock delay, or 0 if none would follow the fault
	ttl   time.Duration // of the user's locks
}

// warn completes a finding about a fault that can make the server forget locks.
func (g safeguard) warn(check, fault, cure string) finding {
	f := finding{Status: risky, Check: check, Detail: fault, Advice: cure}
	switch {
	case g.delay == 0:
		f.Detail += "; a held key can then be granted again at once"
		f.Advice += ", or have the resource check the fence"
	case g.delay < g.ttl:
		f.Detail += fmt.Sprintf("; a holder that is cut off meanwhile can outlast the lock delay of %v", g.delay)
		f.Advice += fmt.Sprintf(", or give --lock-delay %v, and the same WithLockDelay in Go", g.ttl)
	default:
		f.Detail += "; the lock delay lets holders that can reach the server stop first, but --once can run again"
	}
	return f
}

// infoProbe tries the INFO by which the store notices a restart or a failover.
const infoProbe = `return type(redis.pcall('INFO', 'replication')) == 'string' and 1 or 0`

// checkDetection finds out whether the store can see the faults that need a lock delay.
func (n *node) checkDetection(ctx context.Context) finding {
	allowed, err := n.Eval(ctx, infoProbe, nil).Bool()
	switch {
	case err != nil:
		return finding{Status: unknown, Check: "detection", Detail: "a script cannot be run: " + err.Error()}
	case !allowed:
		return finding{
			Status: risky, Check: "detection",
			Detail: "scripts may not call INFO, so an allkeys-* policy goes unseen, and so does a restart or a failover unless a running client finds that the fence counter has gone back",
			Advice: "add +info to the user's ACL; if the service refuses INFO in scripts, have the resource check the fence",
		}
	}
	return finding{Check: "detection", Detail: "scripts may call INFO, so restarts and failovers are seen"}
}

// Observe must be the hook of the target's client. It notes the lock delays that
// the trials meet, which make one call at a time.
func (x *Exam) Observe(_ context.Context, e locker.Event) {
	if e.Kind != locker.EventDelay || x.met[e.Key] != nil {
		return
	}
	if x.met == nil {
		x.met = map[string]*locker.DelayError{}
	}
	x.met[e.Key], _ = errors.AsType[*locker.DelayError](e.Err)
	x.OnDelay(x.met[e.Key])
}

// reportDelay says whether a delay held back the trial on key. That is no fault: the
// store is doing its job.
func (x *Exam) reportDelay(key string, length time.Duration) finding {
	f := finding{Check: "delay"}
	switch delay := x.met[key]; {
	case delay != nil:
		f.Detail = fmt.Sprintf("a lock delay was in force for another %v, after the server's %s; doctor waited it out", delay.Left.Round(time.Millisecond), delay.Cause)
	case length == 0:
		f.Detail = "the lock delay is switched off"
	default:
		f.Detail = fmt.Sprintf("no lock delay is in force; it is set to %v", length)
	}
	return f
}
