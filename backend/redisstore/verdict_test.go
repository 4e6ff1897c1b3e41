package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker/backend"
)

func TestJudge(t *testing.T) {
	const (
		now = 1_800_000_000*time.Second + 500*time.Millisecond
		s   = time.Second
		ms  = time.Millisecond
		day = 24 * time.Hour
	)
	up := func(uptime time.Duration) description {
		return description{id: "b1", run: "b", port: 6379, now: now, started: now.Truncate(s) - uptime}
	}
	tookOver := func(d description) description {
		d.previousID = "a1"
		return d
	}
	other := func(port int64, age, seenAgo time.Duration) record {
		return record{id: "a1", run: "a", port: port, origin: started, started: now - age, seen: now - seenAgo}
	}
	seen := func(d description, ago time.Duration) record {
		r := d.record()
		r.seen -= ago
		return r
	}
	sharded, confirmed := WithSharding(), WithReplicas(1)

	for name, c := range map[string]struct {
		option  Option
		server  description
		records []record
		cause   backend.DelayCause
		left    time.Duration
	}{
		"an old server":        {server: up(day)},
		"a new server":         {server: up(s), cause: backend.CauseStartup, left: 1500 * ms},
		"one of three seconds": {server: up(3 * s)},
		"a shorter delay":      {option: WithLockDelay(2 * s), server: up(s), cause: backend.CauseStartup, left: 500 * ms},

		"a restart":                 {server: up(4 * s), records: []record{other(1, day, day)}, cause: backend.CauseRestart, left: 6500 * ms},
		"one that was seen at once": {server: up(4 * s), records: []record{other(1, day, day), seen(up(4*s), 4400*ms)}, cause: backend.CauseRestart, left: 5600 * ms},
		"one long ago":              {server: up(11 * s), records: []record{other(1, day, day)}},
		"one that was slow to load": {server: up(time.Minute), records: []record{other(1, day, day), {run: "b", origin: returned, seen: now - s}}, cause: backend.CauseRestart, left: 2 * s},
		"an outage and no restart":  {server: up(time.Minute), records: []record{{run: "b", origin: returned, seen: now}}},
		"a longer delay":            {option: WithLockDelay(time.Minute), server: up(11 * s), records: []record{other(1, day, day)}, cause: backend.CauseRestart, left: 49500 * ms},
		"one from a snapshot":       {server: tookOver(up(0)), records: []record{other(1, day, day)}, cause: backend.CauseRestart, left: 10 * s},
		"one with WithReplicas":     {option: confirmed, server: tookOver(up(4 * s)), records: []record{other(1, day, day)}, cause: backend.CauseRestart, left: 6500 * ms},

		"a master of a Cluster restarts": {option: sharded, server: up(4 * s), records: []record{other(6379, day, day)}, cause: backend.CauseRestart, left: 6500 * ms},
		"one is added":                   {option: sharded, server: up(4 * s), records: []record{other(6380, day, day)}},
		"all are new":                    {option: sharded, server: up(4 * s), records: []record{other(6379, 5*s, 4*s)}},

		"a promotion":                  {server: tookOver(up(day)), cause: backend.CauseFailover, left: 10 * s},
		"one that another client saw":  {server: tookOver(up(day)), records: []record{seen(tookOver(up(day)), 7*s)}, cause: backend.CauseFailover, left: 3 * s},
		"one that it saw long ago":     {server: tookOver(up(day)), records: []record{seen(tookOver(up(day)), time.Hour)}},
		"a second one":                 {server: tookOver(up(day)), records: []record{{id: "b0", run: "b", origin: promoted, seen: now - time.Hour}}, cause: backend.CauseFailover, left: 10 * s},
		"one that replicas confirmed":  {option: confirmed, server: tookOver(up(day)), records: []record{other(1, day, day)}},
		"the same, of a young replica": {option: confirmed, server: tookOver(up(5 * s)), records: []record{other(1, 6*s, 5*s)}},

		"a clock that stepped back": {server: up(-time.Hour), cause: backend.CauseStartup, left: 3 * s},
		"and was seen to":           {server: up(-time.Hour), records: []record{seen(up(-time.Hour), 4*s)}},
	} {
		t.Run(name, func(t *testing.T) {
			store := New(nil)
			if c.option != nil {
				c.option(&store.config)
			}
			cause, left := store.judge(c.server, append(c.records, c.server.record()), true)
			if assert.Equal(t, c.left, max(left, 0)); c.left > 0 {
				assert.Equal(t, c.cause, cause)
			}
		})
	}

	_, left := New(nil).judge(up(4*s), nil, false)
	assert.Equal(t, 6500*ms, left, "records that cannot be read may tell of a restart")
}
