package main

import (
	"net"
	"os"
	"path/filepath"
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

func TestPasswordComesFromAFileOrAnOption(t *testing.T) {
	t.Parallel()
	server := redistest.Mini(t)
	server.RequireAuth("p@ss word")
	file := filepath.Join(t.TempDir(), "password")
	s := &site{t: t, url: "valkey://" + server.Addr()}
	assert.Contains(t, s.fails(exit.Unavailable, "requires a password", "list").stderr, "as in redis://:PASSWORD@HOST")
	s.output("list", "--redis", s.url+"?password=p%40ss%20word")

	for _, text := range []string{"p@ss word", "p@ss word\n", "\uFEFFp@ss word\r\n\r\n", "\n p@ss word \n \n"} {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		s.output("list", "--password-file", file)
	}
	s.output("list", "--redis", s.url+"?password_file="+file)
	for _, store := range []string{"--redis=redis://:hunter2@", "--postgres=postgres://ann:hunter2@", "--mysql=mysql://ann:hunter2@"} {
		r := s.fails(exit.Usage, "--password-file has one password", "list", store+server.Addr()+"/0", "--password-file", file)
		assert.NotContains(t, r.stderr, "hunter2")
	}
	for text, reason := range map[string]string{"\n": "is empty", "hunter2\nmore": "one line", "\xff\xfeh\x00u\x00": "UTF-16"} {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		assert.NotContains(t, s.fails(exit.Usage, reason, "list", "--password-file", file).stderr, "hunter2")
	}
}

func TestRedactionLeavesHintsReadable(t *testing.T) {
	for _, hint := range []string{
		`db:1 closes the connection; if it requires TLS, use rediss://: EOF`,
		`the scheme must be redis://, rediss:// or unix://; write an "@" as %40`,
		`db:1 does not answer; if it has no TLS, use redis://. db:2 requires a password; put it in the address, as in redis://:PASSWORD@HOST`,
		`write a Unix socket as unix:///path`,
	} {
		assert.Equal(t, hint, redact(hint))
		assert.Equal(t, `"valkey://***@db": `+hint+` "redis://***@db"`, redact(`"valkey://: hunter2@db": `+hint+` "redis://, hunter2@db"`))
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
