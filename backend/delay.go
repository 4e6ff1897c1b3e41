package backend

import (
	"fmt"
	"time"
)

// DelayError is a lock delay that is in force. The store may have forgotten a lease,
// so it makes no new grant until that lease's holder has stopped. Renewals,
// releases, transfers, resent acquires and answers from records of Once go on.
type DelayError struct {
	Cause DelayCause
	// Left is how much longer it lasts.
	Left time.Duration
	// FirstContact means that, as far as the backend knows, it was not using the store
	// when the restart or failover happened. That may have been long ago, or the server
	// may simply be new. So the client waits out the delay instead of failing, even in
	// a call that does not wait for a key.
	FirstContact bool
}

// Error gives the cause and the time left.
func (d *DelayError) Error() string {
	reason := "the server may have lost locks (" + string(d.Cause) + ")"
	switch d.Cause {
	case CauseRestart:
		reason = "the server restarted and may have lost locks"
	case CauseFailover:
		reason = "the server took over in a failover and may lack the latest locks"
	case CauseStartup:
		reason = "the server has just started, perhaps after losing locks"
	}
	return fmt.Sprintf("lock delay: %s, so it grants no new lock for another %v", reason, d.Left.Round(time.Millisecond))
}

// DelayCause says why a store may have forgotten a lease. It is one word, fit for
// a metric's label. Later releases may add causes.
type DelayCause string

// The causes of a [DelayError].
const (
	// CauseRestart is a server that has started again, or has lost its data.
	CauseRestart DelayCause = "restart"
	// CauseFailover is a server that has taken another's place.
	CauseFailover DelayCause = "failover"
	// CauseStartup is a server that has just started, with no sign of whether it
	// ran before.
	CauseStartup DelayCause = "startup"
)
