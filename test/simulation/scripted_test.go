package simulation

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// These plans are written out, for faults that few seeds find.

// Heartbeats keep up the places of callers that have left, so their releases must
// outlast the outage.
func TestCrowdThatGaveUpInAnOutageDelaysNobody(t *testing.T) {
	d := &draft{plan{nodes: 1, latency: 40 * ms, jitter: ms}, newDice(0)}
	d.addClients(2, heartbeats)
	d.add(job{hold: 40 * second})
	for i := range 200 {
		d.add(job{client: 1, at: second + time.Duration(i)*ms, patience: 3 * second})
	}
	d.add(job{client: 1, at: 2 * second})
	d.faults = []fault{{kind: cut, span: span{3 * second, 30 * second}, client: 1, node: all}}
	assert.Empty(t, judge(run(t, &d.plan, nil)))
}
