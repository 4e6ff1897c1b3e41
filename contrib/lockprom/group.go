package lockprom

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
)

// causes are what [locker.Event.Outcome] returns for an error.
var causes = []string{
	"busy", "unavailable", "closed", "lost", "invalid", "unsupported", "refused", "canceled", "timeout", "error",
}

// delayCauses have a series each. Any other cause, which a later release or a
// custom backend may give, counts as otherCause.
var delayCauses = []backend.DelayCause{backend.CauseRestart, backend.CauseFailover, backend.CauseStartup, otherCause}

const otherCause = "other"

// group is the series of one group of keys.
type group struct {
	acquired, failed, hold           prometheus.Observer
	renewalDelay                     prometheus.Observer
	waiting, held                    prometheus.Gauge
	retries, lost                    prometheus.Counter
	renewalFailures, releaseFailures prometheus.Counter
	storeErrors                      prometheus.Counter
	failures                         *prometheus.CounterVec // by cause
	delays                           map[backend.DelayCause]prometheus.Counter
	holds                            *holds
}

// group creates the series for name, at zero. Call it only once for each name.
func (m *metrics) group(name string) *group {
	failures := m.failures.MustCurryWith(prometheus.Labels{"group": name})
	for _, cause := range causes {
		failures.WithLabelValues(cause)
	}
	delays := make(map[backend.DelayCause]prometheus.Counter)
	for _, cause := range delayCauses {
		delays[cause] = m.delays.WithLabelValues(name, string(cause))
	}
	holds := newHolds()
	m.longestHolds = append(m.longestHolds, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "lock_longest_hold_seconds", Help: "Age of the oldest hold that this process still has.",
		ConstLabels: prometheus.Labels{"group": name},
	}, func() float64 { return holds.longest().Seconds() }))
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
		renewalDelay:    m.renewalDelay.WithLabelValues(name),
		storeErrors:     m.storeErrors.WithLabelValues(name),
		failures:        failures,
		delays:          delays,
		holds:           holds,
	}
}

// observe counts e. The gauges balance because the client ends each wait, and
// each grant, with exactly one event for the same key.
func (g *group) observe(e locker.Event) {
	switch e.Kind {
	case locker.EventAttempt:
		// Time the call by its successful attempt, and not by its grants. A call has a grant
		// for each of its keys, and none if it is a Once that finds its work done.
		if e.Err == nil {
			g.acquired.Observe(e.Wait.Seconds())
		}
		g.countStoreError(e)
	case locker.EventFail:
		g.failed.Observe(e.Wait.Seconds())
		g.failures.WithLabelValues(e.Outcome()).Inc()
	case locker.EventWait:
		g.waiting.Inc()
	case locker.EventWaitEnd:
		g.waiting.Dec()
	case locker.EventRetry:
		g.retries.Inc()
	case locker.EventDelay:
		g.countDelay(e)
	case locker.EventGrant:
		g.held.Inc()
		g.holds.begin(e)
	case locker.EventRenew:
		if e.Err != nil {
			g.renewalFailures.Inc()
		} else {
			g.renewalDelay.Observe(e.Late.Seconds())
		}
		g.countStoreError(e)
	case locker.EventRelease:
		if e.Err != nil {
			g.releaseFailures.Inc()
		}
		g.countStoreError(e)
		g.endHold(e)
	case locker.EventLoss:
		g.lost.Inc()
		g.endHold(e)
	case locker.EventDetach:
		g.endHold(e)
	}
}

func (g *group) countDelay(e locker.Event) {
	counter := g.delays[otherCause]
	if delay, ok := errors.AsType[*locker.DelayError](e.Err); ok && g.delays[delay.Cause] != nil {
		counter = g.delays[delay.Cause]
	}
	counter.Inc()
}

// countStoreError counts e if it found the store unavailable. It leaves out lock delays,
// which are answers from a working store.
func (g *group) countStoreError(e locker.Event) {
	if _, delayed := errors.AsType[*locker.DelayError](e.Err); !delayed && errors.Is(e.Err, locker.ErrUnavailable) {
		g.storeErrors.Inc()
	}
}

func (g *group) endHold(e locker.Event) {
	g.holds.end(e)
	g.held.Dec()
	g.hold.Observe(e.Hold.Seconds())
}
