package address

import (
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMySQLAddressesAsPeopleTypeThem(t *testing.T) {
	for address, want := range map[string]string{
		"mysql://ann:pw@db/shop":                         "ann|pw|tcp|db:3306|shop",
		"\tMariaDB://ann@db:3307/Shop/ \n":               "ann||tcp|db:3307|Shop",
		"mysql://ann%40corp:p%40+%2F@[::1]/my%20shop":    "ann@corp|p@+/|tcp|[::1]:3306|my shop",
		"mysql://ann:p@s/s?w#o:d%@db/shop":               "ann|p@s/s?w#o:d%|tcp|db:3306|shop",
		"mysql://ann:p%40@tcp(db:1)/shop":                "ann|p@|tcp|db:1|shop",
		"mysql://ann@/shop?socket=/run/my.sock":          "ann||unix|/run/my.sock|shop",
		"mysql://ann@localhost/shop?unix_socket=%2Fa":    "ann||unix|/a|shop",
		"ann:p%40?a=@/)@tcp(db)/shop?loc=Europe/Paris":   "ann|p%40?a=@/)|tcp|db:3306|shop",
		"mysql:/pw@tcp6([::1]:1)/shop":                   "mysql|/pw|tcp6|[::1]:1|shop",
		"ann:pw@unix(/cloudsql/a:b:c)/shop?parseTime=1&": "ann|pw|unix|/cloudsql/a:b:c|shop",
		"mysql://db/shop?user=ann&Password=p%40w":        "ann|p@w|tcp|db:3306|shop",
		"tcp(db)/shop": "||tcp|db:3306|shop",
	} {
		kind, err := KindOf(address)
		require.NoError(t, err, address)
		require.Equal(t, MySQL, kind, address)
		d, err := Parse(MySQL, Options{}, address)
		require.NoError(t, err, address)
		c := d.mysql
		assert.Equal(t, want, strings.Join([]string{c.User, c.Passwd, c.Net, c.Addr, c.DBName}, "|"), address)
	}
}

func TestMySQLDriverGetsOnlyItsOwnOptions(t *testing.T) {
	d, err := Parse(MySQL, Options{}, "ann@db/shop?lockDelay=3&ssl-mode=DISABLED&parseTime=true&timeout=1s&time_zone=%27UTC%27")
	require.NoError(t, err)
	assert.Equal(t, 3*time.Second, d.Delay())
	assert.Equal(t, map[string]string{"time_zone": "'UTC'"}, d.mysql.Params)
	assert.True(t, d.mysql.ParseTime)
	assert.Equal(t, time.Second, d.mysql.Timeout)
	assert.IsType(t, &mysql.NopLogger{}, d.mysql.Logger)
}

func TestBadMySQLAddressesAreExplainedAndNotQuoted(t *testing.T) {
	for address, reason := range map[string]string{
		"mysql://":                                   "host is missing",
		"ann:hunter2@/shop":                          "host is missing",
		"ann:hunter2@tcp()/shop":                     "host is missing",
		"mysql://ann:hunter2@db":                     "database is missing",
		"ann:hunter2@tcp(db:3306)/?tls=true":         "database is missing",
		"ann:hunter2@tcp(db:3306)":                   "database is missing",
		"mysql://ann:hunter2/shop":                   "port",
		"ann:hunter2@tcp(db/shop":                    "expected host",
		"mysql://ann:hunter2@a,b/shop":               "expected host",
		"mysql://ann:hunter2@db/shop/x":              "starts with mysql://",
		"ann:hunter2@tcp(db)shop":                    "starts with mysql://",
		"tcp(db)/ann:hunter2@shop":                   "starts with mysql://",
		"mysql:/ann:hunter2@db/shop":                 "starts with mysql://",
		"postgres://ann:hunter2@db/shop":             "starts with mysql://",
		"jdbc:mysql://db/shop?password=hunter2":      "starts with mysql://",
		`"ann:hunter2@tcp(db)/shop"`:                 "quotation mark",
		"Server=db;Pwd=hunter2":                      "before the host",
		"mysql://db/shop?password=p@hunter2":         "%40",
		"tcp(db)/shop?a=ann:hunter2@db":              "is unknown",
		"tcp(db)/shop?parseTime=hunter2":             "is unknown",
		"tcp(db)/shop?strict=true":                   "is unknown",
		"tcp(db)/shop?hunter2":                       `lacks its "="`,
		"tcp(db)/shop?ssl-mode=hunter2":              "VERIFY_IDENTITY",
		"tcp(db)/shop?tls=false&ssl-mode=REQUIRED":   "given twice",
		"tcp(db)/shop?ssl-ca=a.pem;password=hunter2": "looks like a password",
	} {
		_, err := Parse(MySQL, Options{}, address)
		require.ErrorContains(t, err, reason, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
