package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockprom"
)

const (
	incidentLength = 11 * time.Minute
	scrapeInterval = 30 * time.Second
)

// incident is a client in fake time, whose callers have no deadline.
type incident struct {
	ctx     context.Context
	store   *delayingStore
	locks   *locker.Client
	callers sync.WaitGroup
}

// repeat has a caller lock key again and again, and hold it for d.
func (in *incident) repeat(key string, d time.Duration, opts ...locker.LockOption) {
	in.callers.Go(func() {
		for in.ctx.Err() == nil {
			_ = in.locks.Do(in.ctx, key, work(d), opts...) // the alerts tell of its errors
		}
	})
}

func (in *incident) outage(d time.Duration) {
	in.store.SetError(errors.New("connection refused"))
	_ = work(d)(in.ctx) // cut short when the incident is over
	in.store.SetError(nil)
}

// TestIncidentsFireTheirAlerts gives promtool what a real client exported.
func TestIncidentsFireTheirAlerts(t *testing.T) {
	promtool := program(t, "promtool")
	for name, tc := range map[string]struct {
		play   func(*incident)
		firing []string
	}{
		"contention": {play: func(in *incident) {
			for range 3 {
				in.repeat("lock:stock:1", time.Second)
			}
		}},
		"a short outage": {play: func(in *incident) {
			in.repeat("lock:stock:1", time.Second)
			time.Sleep(9 * time.Minute)
			in.outage(3 * time.Second)
		}},
		"a lock delay is no outage": {func(in *incident) {
			in.repeat("lock:stock:1", time.Second)
			time.Sleep(7 * time.Minute)
			in.store.delay(3 * time.Minute)
		}, []string{"LockDelayed"}},
		"an outage under callers that wait": {func(in *incident) {
			in.store.SetError(errors.New("connection refused"))
			in.repeat("lock:stock:1", time.Second)
			in.outage(time.Hour)
		}, []string{"LockStoreUnavailable", "LockWaitersStuck"}},
		"an outage under a long lease": {func(in *incident) {
			time.Sleep(2 * time.Minute)
			in.repeat("lock:stock:1", time.Hour, locker.WithTTL(12*time.Minute))
			time.Sleep(time.Second)
			in.outage(time.Hour)
		}, []string{"LockStoreUnavailable", "LockRenewalsFailing"}},
		"one key is stuck while others move": {func(in *incident) {
			in.repeat("lock:stock:1", time.Hour, locker.WithoutRenewal(), locker.WithTTL(time.Hour))
			synctest.Wait()
			in.repeat("lock:stock:1", time.Second)
			in.repeat("lock:stock:2", time.Second)
		}, []string{"LockHeldLong"}},
		"renewals fall behind": {func(in *incident) {
			in.repeat("lock:stock:1", time.Minute)
			for in.ctx.Err() == nil {
				time.Sleep(15 * time.Second)
				in.outage(4900 * time.Millisecond)
			}
		}, []string{"LockRenewalsLate", "LockRenewalsFailing", "LockStoreUnavailable"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var series map[string]string
			synctest.Test(t, func(t *testing.T) { series = record(t, tc.play) })
			out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", ruleTest(t, series, tc.firing)).CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
}

// record plays an incident, and returns each series' values at every scrape.
func record(t *testing.T, play func(*incident)) map[string]string {
	reg := prometheus.NewRegistry()
	hook, err := lockprom.New(reg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	in := &incident{ctx: ctx, store: &delayingStore{Backend: memory.New()}}
	in.locks = locker.New(in.store, locker.WithHook(hook))
	defer in.locks.Close()
	defer in.callers.Wait()
	defer cancel()
	in.callers.Go(func() { play(in) })

	series := make(map[string]string)
	for range incidentLength/scrapeInterval + 1 {
		families, err := reg.Gather()
		require.NoError(t, err)
		var text strings.Builder
		for _, family := range families {
			_, err := expfmt.MetricFamilyToText(&text, family)
			require.NoError(t, err)
		}
		for line := range strings.Lines(text.String()) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name != "#" {
				series[name] = strings.TrimSpace(series[name] + " " + value)
			}
		}
		time.Sleep(scrapeInterval)
	}
	return series
}

// ruleTest writes a test for promtool: at the end of series, these alerts fire
// and no others.
func ruleTest(t *testing.T, series map[string]string, firing []string) (path string) {
	type object = map[string]any
	var input, want []object
	for name, values := range series {
		input = append(input, object{"series": name, "values": values})
	}
	for _, alert := range firing {
		want = append(want, object{"labels": fmt.Sprintf("{alertname=%q}", alert), "value": 1})
	}
	rules, err := filepath.Abs("../alerts.yml")
	require.NoError(t, err)
	text, err := json.Marshal(object{ // JSON is YAML too
		"rule_files":          []string{rules},
		"evaluation_interval": scrapeInterval.String(),
		"tests": []object{{
			"interval":     scrapeInterval.String(),
			"input_series": input,
			"promql_expr_test": []object{{
				"expr": `count by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": incidentLength.String(), "exp_samples": want,
			}},
		}},
	})
	require.NoError(t, err)
	path = filepath.Join(t.TempDir(), "test.yml")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}
