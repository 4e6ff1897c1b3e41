package address

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/redis/go-redis/v9"
)

var nextURL = regexp.MustCompile(`(?i)[,\s]+((?:(?:redis|valkey)s?|(?:redis\+)?unix)://)`)

// errRedisScheme is for lockctl alone, since KindOf finds other schemes first.
var errRedisScheme = errors.New("the scheme must be redis://, rediss:// or unix://; for a database, use --postgres or --mysql")

// maxConnections bounds the pool's options. Go-redis panics at huge ones.
const maxConnections = 1 << 16

func isRedisScheme(scheme string) bool {
	return scheme == "redis" || scheme == "rediss" || isSocketScheme(scheme)
}

func isSocketScheme(scheme string) bool { return scheme == "unix" || scheme == "redis+unix" }

// redisURL is an address that has been cut into its parts.
type redisURL struct {
	scheme, user, password string
	location               string // hosts and a database, or a socket's path
	query                  string // go-redis's options
}

// parseRedis reads lists of addresses,
//
//	[redis[s]://][[user:]password@]host[:port][,host[:port]...][/db][?options]
//	[unix://][[user:]password@]/path[?options]
//
// of which all but the first in each list must have a scheme.
func (d *Deployment) parseRedis(lists []string) error {
	var urls []redisURL
	for _, list := range lists {
		for address := range strings.SplitSeq(nextURL.ReplaceAllString(strings.TrimSpace(list), "\x00$1"), "\x00") {
			u, err := d.cutRedisURL(address)
			if err != nil {
				return err
			}
			urls = append(urls, u)
		}
	}
	// The default port is known only now, since any address may have named a master.
	port := "6379"
	if d.Sentinel != nil {
		port = "26379"
	}
	for _, u := range urls {
		servers, err := u.servers(port)
		if err != nil {
			return err
		}
		d.Servers = append(d.Servers, servers...)
	}
	return nil
}

// cutRedisURL also takes the options that are not go-redis's.
func (d *Deployment) cutRedisURL(address string) (u redisURL, err error) {
	scheme, rest := cutScheme(address)
	if !isRedisScheme(scheme) && (scheme != "" || brokenScheme.MatchString(address)) {
		return u, errRedisScheme
	}
	if err := checkUnquoted(address); err != nil {
		return u, err
	}
	credentials, rest, err := cutCredentials(rest)
	if err != nil {
		return u, err
	}
	user, password, both := strings.Cut(credentials, ":")
	if !both {
		user, password = "", credentials // a lone word is a password, as for redis-cli
	}
	location, query, _ := strings.Cut(rest, "?")
	u = redisURL{scheme: scheme, user: unescape(user), password: unescape(password), location: location}
	u.query, err = d.takeQuery(query, func(name, value string) (bool, error) { return d.takeLogin(&u.user, name, value) })
	return u, err
}

// servers returns the options for each server that u names.
func (u redisURL) servers(defaultPort string) ([]*redis.Options, error) {
	hosts, db, _ := strings.Cut(u.location, "/")
	if isSocketScheme(u.scheme) || u.scheme == "" && db != "" && strings.Trim(hosts, ".") == "" {
		if u.location == "" {
			return nil, errors.New("the socket's path is missing")
		}
		if strings.Contains(hosts, ":") {
			return nil, errors.New(`an "@" must come between the password and the socket's path`)
		}
		server, err := u.server(url.URL{Scheme: "unix", Path: "/socket"})
		if err != nil {
			return nil, err
		}
		server.Addr = unescape(u.location) // a URL's path could not be relative
		return []*redis.Options{server}, nil
	}
	if hosts == "" && strings.Contains(db, ".sock") {
		return nil, errors.New("write a Unix socket as unix:///path")
	}
	db = strings.Trim(db, "/")
	if _, err := strconv.ParseUint(cmp.Or(db, "0"), 10, 31); err != nil {
		return nil, errors.New(`what follows the host and "/" must be a database number`)
	}

	var servers []*redis.Options
	for host := range strings.FieldsFuncSeq(hosts, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		host, err := parseHost(host, defaultPort)
		if err != nil {
			return nil, err
		}
		server, err := u.server(url.URL{Scheme: cmp.Or(u.scheme, "redis"), Host: host, Path: "/" + db})
		if err != nil {
			return nil, err
		}
		servers = append(servers, server)
	}
	if len(servers) == 0 {
		return nil, errors.New("the host is missing")
	}
	return servers, nil
}

// server returns the options for the server at location, with u's credentials and query.
func (u redisURL) server(location url.URL) (*redis.Options, error) {
	location.RawQuery = u.query
	server, err := redis.ParseURL(location.String())
	if err != nil {
		return nil, errors.New(`an option after "?" is unknown, or has a wrong value; the manual lists this library's, and go-redis's ParseURL the rest`)
	}
	for _, n := range []int{server.PoolSize, server.MinIdleConns, server.MaxIdleConns, server.MaxActiveConns} {
		if n < 0 || n > maxConnections {
			return nil, fmt.Errorf(`a number of connections after "?" must be from 0 to %d`, maxConnections)
		}
	}
	server.Username, server.Password = u.user, u.password
	return server, nil
}
