package main

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestPasswordIsNeverPrinted(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	server.RequireAuth("p@ss/w#rd %")
	s := &site{t: t, url: " REDIS://:p@ss/w#rd %@" + server.Addr() + "/ "}
	assert.Contains(t, s.output("inspect", "k"), "free")

	url := "redis://:hunter2\"\n@" + server.Addr()
	for _, tc := range []struct {
		code   int
		reason string
		args   []string
	}{
		{exit.Unavailable, "WRONGPASS", []string{"list", "--redis", url}},
		{exit.Unavailable, "WRONGPASS", []string{"run", "--redis", url, "--wait", "1h", "k", "--", s.command().Path}},
		{exit.Usage, "database number", []string{"list", "--redis", url + "/x"}},
		{exit.Usage, "unexpected argument", []string{url, "list"}},
		{exit.Usage, "unexpected argument", []string{"inspect", "k", "ann:hunter2@" + server.Addr()}},
		{exit.Usage, "unknown flag", []string{"list", "--redsi=" + url}},
		{exit.Usage, "unknown flag", []string{"list", "--redis " + url}},
		{exit.Usage, "unknown flag", []string{"list", "-ahunter2"}},
		{exit.Usage, "--replicas", []string{"list", "--replicas", url}},
		{exit.Usage, "bool", []string{"list", "--cluster=" + url}},
		{exit.Usage, "bool", []string{"list", "--cluster=Ann:HUNTER2@" + server.Addr()}},
		{exit.Usage, "--cacert", []string{"list", "--cacert", url}},
		{exit.Usage, "--redis", []string{"inspect", url}},
		{exit.Usage, "--redis", []string{"break", url}},
		{exit.Usage, "--redis", []string{"list", url}},
		{exit.Usage, "--redis", []string{"run", url, "--", s.command().Path}},
		{exit.NotFound, "cannot run", []string{"run", "k", "--", url}},
	} {
		assert.NotContains(t, strings.ToLower(s.fails(tc.code, tc.reason, tc.args...).stderr), "hunter2")
	}
}

func TestPasswordThatTheServerEchoesIsNotPrinted(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--rename-command", "AUTH", "")
	s := &site{t: t, url: "redis://ann:hunter2@" + server.Addr}
	assert.NotContains(t, s.fails(exit.Unavailable, "unknown command", "list").stderr, "hunter2")
}

func TestPasswordInTheWrongVariableIsNotPrinted(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	for _, variable := range []string{"LOCKCTL_CLUSTER", "LOCKCTL_REPLICAS", "LOCKCTL_POSTGRES"} {
		s := &site{t: t, url: server.Addr(), env: append(defaultPostgres(t, server.Addr()), variable+"=ann:hunter2@"+server.Addr()+"/db?sslmode=disable")}
		assert.NotContains(t, s.fails(exit.Usage, "", "list").stderr, "hunter2", variable)
	}
	assert.Zero(t, server.TotalConnectionCount())
}

// defaultPostgres returns the variables that make addr pgx's default server.
func defaultPostgres(t *testing.T, addr string) []string {
	t.Helper()
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	return []string{"PGHOST=" + host, "PGPORT=" + port}
}
