// Package address reads the address of a store, and opens that store. Package stores
// and lockctl both use it, so an address means the same to each.
//
// Every error but Migrate's is a mistake in the address or the options. None quotes the
// address: in one that is malformed, any part may be the password.
package address

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
)

const (
	// AnswerTime is how long a server that is alive may take to answer. It is the
	// library's operation timeout.
	AnswerTime = 2 * time.Second
	// connectTime bounds a connection to a database, unless the address sets a limit.
	connectTime = 5 * AnswerTime
)

// Kind is a kind of store. Its value is the name that messages use.
type Kind string

// The kinds of store.
const (
	Redis    Kind = "Redis"
	Postgres Kind = "PostgreSQL"
	MySQL    Kind = "MySQL" // and MariaDB
	Memory   Kind = "memory"
)

// Deployment is an address that has been read.
type Deployment struct {
	Options
	Kind    Kind
	Servers []*redis.Options // for Redis

	postgres *pgxpool.Config
	mysql    *mysql.Config
	mysqlTLS tlsMode
}

// Parse reads the address of a store of the given kind. For Redis there may be
// several. The options in an address are added to those that are given.
func Parse(kind Kind, given Options, addresses ...string) (*Deployment, error) {
	d := &Deployment{Options: given, Kind: kind}
	address := strings.TrimSpace(addresses[0])
	var err error
	switch kind {
	case Redis:
		err = d.parseRedis(addresses)
	case Postgres:
		err = d.parsePostgres(address)
	case MySQL:
		err = d.parseMySQL(address)
	case Memory:
		if !strings.EqualFold(strings.TrimSuffix(address, "//"), "memory:") {
			err = errors.New(`nothing may follow "memory:", since such a store has no name and no options`)
		}
	}
	if err == nil {
		err = d.applyPassword()
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

var (
	schemeAtStart = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*)://`)
	// brokenScheme matches a mistyped scheme, which would pass for a user or a host.
	brokenScheme = regexp.MustCompile(`(?i)^(rediss?|valkeys?|postgres(ql)?|mysql|mariadb)([:;]/|:?//|:\\)|^jdbc:\w+://`)
	// postgresPairs matches settings such as "host=db dbname=shop".
	postgresPairs = regexp.MustCompile(`(?is)^(\w+\s*=.*\s)?(host|dbname|service)\s*=`)
	memoryScheme  = regexp.MustCompile(`(?i)^memory:($|[/?])`)
	sqliteScheme  = regexp.MustCompile(`(?i)^(sqlite3?|file):[^@]*$|^:memory:`)
)

const forms = "start it with redis://, rediss://, unix://, postgres://, mysql:// or mariadb://, or use memory: in a test"

// KindOf tells from an address alone which kind of store it is for. Like lockctl's
// --redis, it takes a bare host or path for Redis.
func KindOf(address string) (Kind, error) {
	address = strings.TrimSpace(address)
	scheme, _ := cutScheme(address)
	switch {
	case address == "":
		return "", errors.New("the store's address is empty; " + forms)
	case isRedisScheme(scheme):
		return Redis, nil
	case scheme == "postgres", scheme == "postgresql", postgresPairs.MatchString(address):
		return Postgres, nil
	case scheme == "mysql", scheme == "mariadb", scheme == "" && driverDSN.MatchString(address):
		return MySQL, nil
	case memoryScheme.MatchString(address):
		return Memory, nil
	case sqliteScheme.MatchString(address):
		return "", errors.New("SQLite cannot be opened from an address, since the library has no driver for it; use sql.Open and sqlstore.NewSQLite")
	case strings.EqualFold(address, "memory"):
		return "", errors.New(`write "memory:" for locks within this process, or redis://memory for a host of that name`)
	case scheme != "", brokenScheme.MatchString(address):
		return "", errors.New("the store's address has an unknown or mistyped scheme; " + forms)
	}
	return Redis, checkUnquoted(address)
}

// cutScheme returns the scheme in lower case, if there is one, and what follows its "://".
// It spells Valkey's schemes as Redis's.
func cutScheme(address string) (scheme, rest string) {
	if match := schemeAtStart.FindStringSubmatch(address); match != nil {
		return strings.Replace(strings.ToLower(match[1]), "valkey", "redis", 1), address[len(match[0]):]
	}
	return "", address
}

func checkUnquoted(address string) error {
	if strings.HasPrefix(address, `"`) || strings.HasPrefix(address, "'") {
		return errors.New("the address starts with a quotation mark, which no shell has removed")
	}
	return nil
}

var hostAndPort = regexp.MustCompile(`^(?:\[([0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|([\w.-]*[a-zA-Z.][\w.-]*))(?::([^:]*))?$`)

// parseHost returns host:port.
func parseHost(s, defaultPort string) (string, error) {
	match := hostAndPort.FindStringSubmatch(s)
	if match == nil {
		return "", fmt.Errorf("expected host or host:port, with an IPv6 address in brackets as in [::1]:%s", defaultPort)
	}
	port := cmp.Or(match[3], defaultPort)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("the port must be a number from 1 to 65535")
	}
	return net.JoinHostPort(match[1]+match[2], port), nil
}

// unescape decodes s if it is percent-encoded, and otherwise takes it as typed.
func unescape(s string) string {
	if decoded, err := url.PathUnescape(s); err == nil {
		return decoded
	}
	return s
}
