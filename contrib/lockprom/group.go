package lockprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/locker/locker"
)

// causes are what [locker.Event.Outcome] returns for an error.
var causes = []string{
	"busy", "unavailable", "closed", "lost", "invalid", "unsupported", "refused", "canceled", "timeout", "error",
}

// group is the series of one group of keys.
type group struct {
	acquired, failed, hold           prometheus.Observer
	waiting, held                    prometheus.Gauge
	retries, lost                    prometheus.Counter
	renewalFailures, releaseFailures prometheus.Counter
	failures                         *prometheus.CounterVec // by cause
}

// group makes the series for name exist, at zero.
func (m *metrics) group(name string) *group {
	failures := m.failures.MustCurryWith(prometheus.Labels{"group": name})
	for _, cause := range causes {
		failures.WithLabelValues(cause)
	}
	return &group{
		acquired:        m.acquire.WithLabelValues(name, "ok"),
		failed:          m.acquire.WithLabelValues(name, "failed"),
		hold:            m.hold.WithLabelValues(name),
		waiting:         m.waiting.WithLabelValues(name),
		held:            m.held.WithLabelValues(name),
		retries:         m.retries.WithLabelValues(name),
		lost:            m.lost.WithLabelValues(name),
		renewalFailures: m.renewalFailures.WithLabelValues(name),
		releaseFailures: m.releaseFailures.WithLabelValues(name),
		failures:        failures,
	}
}

// observe keeps no state of its own. The gauges balance because the client
// ends each wait, and each grant, with exactly one event for the same key.
func (g *group) observe(e locker.Event) {
	switch e.Kind {
	case locker.EventAttempt:
		// A call has one last attempt, but a grant for each of its keys, and
		// none if it is a Once that finds its work done.
		if e.Err == nil {
			g.acquired.Observe(e.Wait.Seconds())
		}
	case locker.EventFail:
		g.failed.Observe(e.Wait.Seconds())
		g.failures.WithLabelValues(e.Outcome()).Inc()
	case locker.EventWait:
		g.waiting.Inc()
	case locker.EventWaitEnd:
		g.waiting.Dec()
	case locker.EventRetry:
		g.retries.Inc()
	case locker.EventGrant:
		g.held.Inc()
	case locker.EventRenew:
		if e.Err != nil {
			g.renewalFailures.Inc()
		}
	case locker.EventRelease:
		if e.Err != nil {
			g.releaseFailures.Inc()
		}
		g.endHold(e)
	case locker.EventLoss:
		g.lost.Inc()
		g.endHold(e)
	case locker.EventDetach:
		g.endHold(e)
	}
}

func (g *group) endHold(e locker.Event) {
	g.held.Dec()
	g.hold.Observe(e.Hold.Seconds())
}
