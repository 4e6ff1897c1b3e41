package lockprom

import (
	"github.com/prometheus/client_golang/prometheus"
)

// acquireBuckets run from one round trip on a fast network to a long wait.
var acquireBuckets = []float64{
	0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300,
}

// holdBuckets grow by a factor of at most 1.5. The estimate of a quantile lies in the same
// bucket as the true value, so a TTL of 1.5 times the estimate is never below the true
// quantile.
var holdBuckets = []float64{
	0.001, 0.0015, 0.0022, 0.0033, 0.0047, 0.0068,
	0.01, 0.015, 0.022, 0.033, 0.047, 0.068,
	0.1, 0.15, 0.22, 0.33, 0.47, 0.68,
	1, 1.5, 2.2, 3.3, 4.7, 6.8,
	10, 15, 22, 33, 47, 68,
	100, 150, 220, 330, 470, 680,
	1000, 1500, 2200, 3300, 4700,
}

// renewalDelayBuckets run from a renewal that took one round trip to one that came
// too late for the default TTL.
var renewalDelayBuckets = []float64{0.01, 0.05, 0.25, 0.5, 1, 2.5, 5, 15}

// metrics is one collector, so that it is registered whole or not at all.
type metrics struct {
	acquire, hold, renewalDelay      *prometheus.HistogramVec
	waiting, held                    *prometheus.GaugeVec
	retries, failures, lost          *prometheus.CounterVec
	renewalFailures, releaseFailures *prometheus.CounterVec
	storeErrors, delays              *prometheus.CounterVec
	longestHolds                     []prometheus.Collector // one for each group
}

func newMetrics() *metrics {
	return &metrics{
		acquire: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lock_acquire_duration_seconds", Help: "Time that calls for a lock took, waiting included.",
			Buckets: acquireBuckets,
		}, []string{"group", "result"}),
		hold: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lock_hold_duration_seconds", Help: "Time from the grant of a key to its release, loss or detaching.",
			Buckets: holdBuckets,
		}, []string{"group"}),
		renewalDelay: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lock_renewal_delay_seconds", Help: "Time from when a renewal fell due until it succeeded.",
			Buckets: renewalDelayBuckets,
		}, []string{"group"}),
		waiting:         gauge("lock_wait_queue_size", "Calls of this process that are waiting for a lock."),
		held:            gauge("lock_held", "Keys that this process holds."),
		retries:         counter("lock_retries_total", "Attempts after the first of a call."),
		failures:        counter("lock_failures_total", "Calls for a lock that failed.", "cause"),
		lost:            counter("lock_lost_total", "Leases that ended before their holder was done."),
		renewalFailures: counter("lock_renewal_failures_total", "Renewals and extensions that failed."),
		releaseFailures: counter("lock_release_failures_total", "Releases that failed."),
		storeErrors:     counter("lock_store_errors_total", "Attempts, renewals and releases that found the store unavailable."),
		delays:          counter("lock_delays_total", "Calls that a lock delay held back.", "cause"),
	}
}

func gauge(name, help string) *prometheus.GaugeVec {
	return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"group"})
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"group"}, labels...))
}

func (m *metrics) parts() []prometheus.Collector {
	return append([]prometheus.Collector{
		m.acquire, m.hold, m.renewalDelay, m.waiting, m.held,
		m.retries, m.failures, m.lost, m.renewalFailures, m.releaseFailures, m.storeErrors, m.delays,
	}, m.longestHolds...)
}

func (m *metrics) Describe(ch chan<- *prometheus.Desc) {
	for _, part := range m.parts() {
		part.Describe(ch)
	}
}

func (m *metrics) Collect(ch chan<- prometheus.Metric) {
	for _, part := range m.parts() {
		part.Collect(ch)
	}
}
