package address

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/locker/locker/backend/sqlstore"
)

var (
	// driverDSN matches the driver's own form. Its groups are the credentials, the network,
	// the server and the rest.
	driverDSN = regexp.MustCompile(`(?s)^(?:(.*)@)?((?i:tcp[46]?|unix))\(([^)]*)\)(.*)$`)
	// strictOption makes the driver panic.
	strictOption = regexp.MustCompile(`(^|&)strict=`)
)

var errMySQLForm = errors.New("expected a URL that starts with mysql:// or mariadb:// and has a percent-encoded password, or the driver's form with tcp(host)/database")

// mysqlURL is an address that has been cut into its parts.
type mysqlURL struct {
	user, password  string
	network, server string
	database, query string
}

// parseMySQL reads an address in one of the forms
//
//	[mysql://|mariadb://][user[:password]@]host[:port]/database[?options]
//	[mysql://|mariadb://][user[:password]@]tcp(host[:port])/database[?options]
//	[mysql://|mariadb://][user[:password]@]unix(/path)/database[?options]
//
// The driver reads only its own options. It would take a default for a missing host, and
// its errors quote parts of the address.
func (d *Deployment) parseMySQL(address string) error {
	u, err := cutMySQLURL(address)
	if err != nil {
		return err
	}
	query, err := d.takeQuery(u.query, func(name, value string) (bool, error) {
		if name := plainName(name); name == "socket" || name == "unixsocket" {
			u.network, u.server = "unix", value
			return true, nil
		}
		if taken, err := d.takeLogin(&u.user, name, value); taken {
			return true, err
		}
		return d.takeMySQLTLS(name, value)
	})
	switch {
	case err != nil:
		return err
	case u.server == "":
		return errors.New("the host is missing; for a Unix socket, add ?socket=/path")
	case MayHoldPassword(u.server), MayHoldPassword(u.user), MayHoldPassword(u.database), strings.ContainsAny(u.database, "/@"):
		return errMySQLForm
	case u.network != "unix":
		if u.server, err = parseHost(u.server, "3306"); err != nil {
			return err
		}
	}
	if u.database == "" {
		return errors.New("the database is missing; name the one for the locks' tables after the host, as in host/shop")
	}

	config, err := parseDriverOptions(query)
	if err != nil {
		return err
	}
	config.User, config.Passwd, config.Net, config.Addr, config.DBName = u.user, u.password, u.network, u.server, u.database
	config.Timeout = cmp.Or(max(config.Timeout, 0), connectTime)
	config.Logger = &mysql.NopLogger{} // its own writes to standard error
	d.mysql = config
	return nil
}

func cutMySQLURL(address string) (u mysqlURL, err error) {
	scheme, rest := cutScheme(address)
	if scheme != "mysql" && scheme != "mariadb" && (scheme != "" || brokenScheme.MatchString(address) && !driverDSN.MatchString(address)) {
		return u, errMySQLForm
	}
	if err := checkUnquoted(address); err != nil {
		return u, err
	}

	var credentials string
	match := driverDSN.FindStringSubmatch(rest)
	if match != nil {
		credentials, u.network, u.server, rest = match[1], strings.ToLower(match[2]), match[3], match[4]
	} else if credentials, rest, err = cutCredentials(rest); err != nil {
		return u, err
	}
	rest, u.query, _ = strings.Cut(rest, "?")
	host, database, _ := strings.Cut(rest, "/")
	if match == nil {
		u.network, u.server = "tcp", host
	} else if host != "" {
		return u, errMySQLForm
	}
	u.database = unescape(strings.TrimSuffix(database, "/"))
	u.user, u.password, _ = strings.Cut(credentials, ":")
	if scheme != "" { // without one, the driver takes them as typed
		u.user, u.password = unescape(u.user), unescape(u.password)
	}
	return u, checkUser(u.user, u.password)
}

// parseDriverOptions returns a configuration that has only the options in query. The
// driver sends those that it does not know to the server, as variables to set.
func parseDriverOptions(query string) (*mysql.Config, error) {
	wrong := errors.New(`an option after "?" is unknown, or has a wrong value; the manual lists this library's, and go-sql-driver/mysql the rest`)
	if strictOption.MatchString(query) {
		return nil, wrong
	}
	config, err := mysql.ParseDSN("/?" + strings.ReplaceAll(query, "/", "%2F"))
	if err != nil {
		return nil, wrong
	}
	if passwordSetting.MatchString(query) {
		return nil, errPasswordPlace
	}
	if misplacesPassword(config.Params) {
		return nil, wrong
	}
	return config, nil
}

func (c *Connection) openMySQL() error {
	if err := c.secureMySQL(); err != nil {
		return err
	}
	connector, err := mysql.NewConnector(c.mysql)
	if err != nil {
		// The options were read before, so only the name of a TLS configuration can be wrong.
		return errTLSOption
	}
	c.DB = sql.OpenDB(timedConnector{connector, c.mysql.Timeout})
	c.Store = sqlstore.NewMySQL(c.DB, sqlstore.WithLockDelay(c.Delay()))
	return nil
}

// timedConnector applies the option timeout to the login too. The driver applies it only to
// the dial, which succeeds with a server that is frozen.
type timedConnector struct {
	driver.Connector
	timeout time.Duration
}

func (c timedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	login, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	conn, err := c.Connector.Connect(login)
	if err != nil && login.Err() != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("the server did not answer within %v", c.timeout)
	}
	return conn, err
}
