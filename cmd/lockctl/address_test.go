package main

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/cmd/lockctl/internal/exit"
	"github.com/locker/locker/internal/testkit/redistest"
)

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for address, want := range map[string]string{
		"db":                                   "db:6379/0",
		"redis:7000/1":                         "redis:7000/1",
		"redis/1":                              "redis:6379/1",
		"db:7000":                              "db:7000/0",
		"10.0.0.1":                             "10.0.0.1:6379/0",
		" \tREDIS://my_db.example:7000/ \r\n":  "my_db.example:7000/0",
		"Rediss://db/3/":                       "db:6379/3 tls=db",
		"redis://db?db=2&dial_timeout=3s":      "db:6379/2",
		"/run/redis.sock":                      "/run/redis.sock/0",
		"./my redis":                           "./my redis/0",
		"unix://ann:pw@/run/a%40b?db=2":        "/run/a@b/2 auth=ann|pw",
		"redis+unix:///a,unix:///b":            "/a/0; /b/0",
		"[::1]":                                "[::1]:6379/0",
		"redis://[fe80::1%eth0]:7000":          "[fe80::1%eth0]:7000/0",
		"redis://ann:pw@db":                    "db:6379/0 auth=ann|pw",
		"redis://pw@db":                        "db:6379/0 auth=|pw",
		":pw@db:7000":                          "db:7000/0 auth=|pw",
		"redis://:p%40+%2F@db":                 "db:6379/0 auth=|p@+/",
		"redis://:p@s/s?w#o, r:d%=@db/1":       "db:6379/1 auth=|p@s/s?w#o, r:d%=",
		"a:1, b,":                              "a:1/0; b:6379/0",
		"rediss://:pw@a,b:2/1":                 "a:6379/1 tls=a auth=|pw; b:2/1 tls=b auth=|pw",
		"redis://:x@a,rediss://:y@b redis://c": "a:6379/0 auth=|x; b:6379/0 tls=b auth=|y; c:6379/0",
	} {
		servers, err := parseAddresses(address, "6379")
		require.NoError(t, err, address)
		var got []string
		for _, s := range servers {
			text := fmt.Sprintf("%s/%d", s.Addr, s.DB)
			if s.TLSConfig != nil {
				text += " tls=" + s.TLSConfig.ServerName
			}
			if s.Password != "" {
				text += " auth=" + s.Username + "|" + s.Password
			}
			got = append(got, text)
		}
		assert.Equal(t, want, strings.Join(got, "; "), address)
	}
}

func TestBadAddressesAreExplainedAndNotQuoted(t *testing.T) {
	for address, reason := range map[string]string{
		"redis://":                          "host is missing",
		"redis://:hunter2@/0":               "host is missing",
		"redis://:hunter2":                  "expected host",
		":6379":                             "expected host",
		"6379":                              "expected host",
		"::1":                               "in brackets",
		"redis://ann:hunter2":               "port",
		"db:0":                              "port",
		"db:65536":                          "port",
		"http://:hunter2@db":                "scheme",
		"redis://ann:1/hunter2":             "database number",
		"redis:/:hunter2@db":                "scheme",
		"Redis//:hunter2@db":                "scheme",
		`"redis://:hunter2@db"`:             "quotation mark",
		"redis:///run/redis.sock":           "unix:///path",
		"unix://":                           "path is missing",
		"postgres://:hunter2@db":            "--postgres",
		"db?pool_size=2147483647":           "number of connections",
		"db?min_idle_conns=-1":              "number of connections",
		"db:6379,password=p@hunter2":        "before the host",
		"host=db Pwd=p@hunter2":             "before the host",
		"unix://ann:hunter2/run/redis.sock": "between the password",
		"redis://db/-1":                     "database number",
		"redis://db?hunter2=1":              "option",
		"redis://db?password=p@hunter2":     "%40",
	} {
		_, err := parseAddresses(address, "6379")
		require.ErrorContains(t, err, reason, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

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

func TestPostgresAddressesAsPeopleTypeThem(t *testing.T) {
	for address, want := range map[string]string{
		"Postgresql://ann:Pw@db/shop?sslmode=disable":                    "ann Pw db shop",
		"POSTGRES://ann:p@w%2F@db/shop":                                  "ann p@w/ db shop",
		"postgres://ann%40corp:pw@a:1,b:2/shop?options=-c%20a.b%3D1":     "ann@corp pw a shop",
		"postgres:///shop?host=/sql/a:b:c&user=ann&password=pw":          "ann pw /sql/a:b:c shop",
		"host=db user=ann@corp password='a://b@c' dbname=x TimeZone=UTC": "ann@corp a://b@c db x",
	} {
		config, err := parsePostgres(address)
		require.NoError(t, err, address)
		c := config.ConnConfig
		assert.Equal(t, want, strings.Join([]string{c.User, c.Password, c.Host, c.Database}, " "))
	}
}

// The parser is called directly, since some of these name a host of their own.
func TestPostgresAddressThatMisplacesThePasswordIsRefused(t *testing.T) {
	for _, address := range []string{
		"ann:hunter2@db/shop?sslmode=disable",
		"ann:hunter2@db/shop",
		"ann:hunter2=@db/shop",
		"db/shop?password=hunter2",
		"postgres:/ann:hunter2@db/shop?sslmode=disable",
		"postgres:///ann:hunter2@db/shop",
		"postgres://ann:1/hunter2@db/shop",
		"postgres://ann:p@ss/hunter2@db/shop",
		"postgres://ann:1?hunter2=@db/shop",
		"postgres://db/shop;password=hunter2",
		"postgresql+psycopg://ann:hunter2@db/shop?sslmode=disable",
		"jdbc:postgresql://db/shop?user=ann&password=hunter2",
		"redis://:hunter2@db?db=1",
		`"postgres://ann:hunter2@db/shop?sslmode=disable"`,
		"DATABASE_URL=postgres://ann:hunter2@db/shop",
		"dbname=postgres://ann:hunter2@db/shop",
		"Host=db;Username=ann;Password=hunter2",
		"Host=db Password=hunter2",
		"host=a,db;pwd=hunter2",
		"host=db user= password=hunter2",
		"host=db password=my hunter2 dbname=shop",
		"host=db sslrootcert=ca.pem;pwd=hunter2",
	} {
		_, err := parsePostgres(address)
		require.Error(t, err, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
