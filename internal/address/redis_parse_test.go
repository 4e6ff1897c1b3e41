package address

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRedisAddressesAsPeopleTypeThem(t *testing.T) {
	for address, want := range map[string]string{
		"db":                                     "db:6379/0",
		"redis:7000/1":                           "redis:7000/1",
		"redis/1":                                "redis:6379/1",
		"db:7000":                                "db:7000/0",
		"10.0.0.1":                               "10.0.0.1:6379/0",
		" \tREDIS://my_db.example:7000/ \r\n":    "my_db.example:7000/0",
		"Rediss://db/3/":                         "db:6379/3 tls=db",
		"redis://db?db=2&dial_timeout=3s":        "db:6379/2",
		"/run/redis.sock":                        "/run/redis.sock/0",
		"./my redis":                             "./my redis/0",
		"unix://ann:pw@/run/a%40b?db=2":          "/run/a@b/2 auth=ann|pw",
		"redis+unix:///a,unix:///b":              "/a/0; /b/0",
		"[::1]":                                  "[::1]:6379/0",
		"redis://[fe80::1%eth0]:7000":            "[fe80::1%eth0]:7000/0",
		"redis://ann:pw@db":                      "db:6379/0 auth=ann|pw",
		"Valkeys://a, valkey://b":                "a:6379/0 tls=a; b:6379/0",
		"redis://db?username=ann&password=p%40w": "db:6379/0 auth=ann|p@w",
		"redis://pw@db":                          "db:6379/0 auth=|pw",
		":pw@db:7000":                            "db:7000/0 auth=|pw",
		"redis://:p%40+%2F@db":                   "db:6379/0 auth=|p@+/",
		"redis://:p@s/s?w#o, r:d%=@db/1":         "db:6379/1 auth=|p@s/s?w#o, r:d%=",
		"s1,s2:1?sentinel=m&db=2":                "s1:26379/2; s2:1/2",
		"redis://s1,redis://s2?sentinel=m":       "s1:26379/0; s2:26379/0",
		"a:1, b,":                                "a:1/0; b:6379/0",
		"rediss://:pw@a,b:2/1":                   "a:6379/1 tls=a auth=|pw; b:2/1 tls=b auth=|pw",
		"redis://:x@a,rediss://:y@b redis://c":   "a:6379/0 auth=|x; b:6379/0 tls=b auth=|y; c:6379/0",
	} {
		d, err := Parse(Redis, Options{}, address)
		require.NoError(t, err, address)
		var got []string
		for _, s := range d.Servers {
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

func TestBadRedisAddressesAreExplainedAndNotQuoted(t *testing.T) {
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
		_, err := Parse(Redis, Options{}, address)
		require.ErrorContains(t, err, reason, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
