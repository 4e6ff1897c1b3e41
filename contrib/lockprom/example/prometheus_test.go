package main

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker/internal/testkit/freeport"
	"github.com/locker/locker/internal/testkit/testproc"
)

const patience, tick = time.Minute, 250 * time.Millisecond

func TestMain(m *testing.M) {
	testproc.Main(testproc.Roles{"example": func([]string) error { return serve("127.0.0.1:0") }})
	goleak.VerifyTestMain(m)
}

func TestPromtoolAcceptsAndTestsTheRules(t *testing.T) {
	promtool := program(t, "promtool")
	for _, args := range [][]string{
		{"check", "rules", "--lint-fatal", "../alerts.yml"},
		{"test", "rules", "../testdata/alerts_test.yml"},
	} {
		out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()
		assert.NoError(t, err, "promtool %v:\n%s", args, out)
	}
}

func TestEveryQueryHasDataInARealPrometheus(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for Prometheus to scrape")
	}
	t.Parallel()
	prom := scrapeExample(t)
	board := readDashboard(t)

	var rules struct {
		Groups []struct {
			Rules []struct{ Type, Name, Query string }
		}
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		prom.get(c, "rules", nil, &rules)
		require.Len(c, rules.Groups, 1)
	}, patience, tick)
	require.NotEmpty(t, rules.Groups[0].Rules)
	for _, alert := range rules.Groups[0].Rules {
		require.Equal(t, "alerting", alert.Type)
		query := strings.TrimSuffix(alert.Query, " > 600") // no hold gets that old here
		t.Run(alert.Name, func(t *testing.T) { requireData(t, prom, query) })
	}

	require.NotEmpty(t, board.Panels)
	for _, panel := range board.Panels {
		t.Run(panel.Title, func(t *testing.T) {
			require.NotEmpty(t, panel.Targets)
			for _, target := range panel.Targets {
				requireData(t, prom, grafana.Replace(target.Expr))
			}
		})
	}

	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	for _, variable := range board.Templating.List {
		if variable.Type != "query" {
			continue
		}
		call := labelValues.FindStringSubmatch(grafana.Replace(variable.Query))
		require.NotNil(t, call, variable.Query)
		var values []string
		prom.get(t, "label/"+call[2]+"/values", url.Values{"match[]": call[1:2]}, &values)
		assert.NotEmpty(t, values, variable.Query)
	}
}

// grafana fills in the dashboard's variables as they are when it is first opened.
var grafana = strings.NewReplacer("$job", ".+", "$group", ".+", "$__rate_interval", "1m", "$__range", "1h")

type dashboard struct {
	Templating struct {
		List []struct{ Type, Query string }
	}
	Panels []struct {
		Title   string
		Targets []struct{ Expr string }
	}
}

func readDashboard(t *testing.T) (board dashboard) {
	text, err := os.ReadFile("../dashboard.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &board))
	return board
}

// requireData waits for query to give a positive number. Zero or NaN would show
// only that the series exist, which they do without any traffic.
func requireData(t *testing.T, prom api, query string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var value struct {
			ResultType string
			Result     []json.RawMessage
		}
		prom.get(c, "query", url.Values{"query": {"(" + query + ") > 0"}}, &value)
		assert.Equal(c, "vector", value.ResultType)
		assert.NotEmpty(c, value.Result)
	}, patience, tick, query)
}

// scrapeExample starts the example, and a Prometheus with its configuration.
func scrapeExample(t *testing.T) api {
	prometheus := program(t, "prometheus")
	target, err := url.Parse(testproc.Start(t, "example").Expect("serving"))
	require.NoError(t, err)

	config, err := os.ReadFile("prometheus.yml")
	require.NoError(t, err)
	rules, err := filepath.Abs("../alerts.yml")
	require.NoError(t, err)
	dir := t.TempDir()
	file := filepath.Join(dir, "prometheus.yml")
	moved := strings.NewReplacer("127.0.0.1:2112", target.Host, "../alerts.yml", strconv.Quote(rules))
	require.NoError(t, os.WriteFile(file, []byte(moved.Replace(string(config))), 0o600))

	port, err := freeport.Reserve()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	testproc.Command(t, exec.Command(prometheus,
		"--config.file="+file, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+port.Addr()))

	transport := new(http.Transport)
	t.Cleanup(transport.CloseIdleConnections)
	return api{&http.Client{Transport: transport, Timeout: patience}, "http://" + port.Addr() + "/api/v1/"}
}

// api is a Prometheus server's HTTP API. The Go client for it is of no use here,
// since its methods differ between the oldest and the newest client_golang.
type api struct {
	client *http.Client
	base   string
}

// get decodes the data of a successful answer.
func (a api) get(t require.TestingT, path string, params url.Values, data any) {
	response, err := a.client.Get(a.base + path + "?" + params.Encode())
	require.NoError(t, err)
	defer response.Body.Close()
	var answer struct {
		Status, Error string
		Data          json.RawMessage
	}
	require.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
	require.Equal(t, "success", answer.Status, "%s %v: %s", path, params, answer.Error)
	require.NoError(t, json.Unmarshal(answer.Data, data))
}

func program(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs %s on PATH", name)
	}
	require.NoError(t, err, "CI is set, so %s is required", name)
	return path
}
