package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/redis/go-redis/v9"
)

// No error here quotes the address. In one that is malformed, any part may be
// the password.

var (
	schemeAtStart = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*)://`)
	brokenScheme  = regexp.MustCompile(`(?i)^rediss?([:;]/|:?//|:\\)`)
	nextURL       = regexp.MustCompile(`(?i)[,\s]+((?:rediss?|(?:redis\+)?unix)://)`)
	queryOption   = regexp.MustCompile(`\?\w+=`)
	// passwordSetting matches a password as other programs' connection strings give it.
	passwordSetting = regexp.MustCompile(`(?i)\b(pass(w(or)?d)?|pwd)\s*=`)
	hostAndPort     = regexp.MustCompile(`^(?:\[([0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|([\w.-]*[a-zA-Z.][\w.-]*))(?::([^:]*))?$`)
)

var errScheme = errors.New("the scheme must be redis://, rediss:// or unix://; for PostgreSQL, use --postgres")

// maxConnections bounds the pool's options. Go-redis panics at huge ones.
const maxConnections = 1 << 16

// parseAddresses returns the options for each server in a list of addresses,
//
//	[redis[s]://][[user:]password@]host[:port][,host[:port]...][/db][?options]
//	[unix://][[user:]password@]/path[?options]
//
// of which all but the first must have a scheme.
func parseAddresses(list, defaultPort string) ([]*redis.Options, error) {
	var servers []*redis.Options
	// Neither an argument nor the environment can hold a NUL.
	for address := range strings.SplitSeq(nextURL.ReplaceAllString(strings.TrimSpace(list), "\x00$1"), "\x00") {
		more, err := parseAddress(address, defaultPort)
		if err != nil {
			return nil, err
		}
		servers = append(servers, more...)
	}
	return servers, nil
}

// parseAddress does not start from url.Parse, which takes one host, and ends a
// password at the first "/", "?" or "#".
func parseAddress(address, defaultPort string) ([]*redis.Options, error) {
	var scheme string
	if match := schemeAtStart.FindStringSubmatch(address); match != nil {
		scheme, address = strings.ToLower(match[1]), address[len(match[0]):]
	} else if brokenScheme.MatchString(address) {
		return nil, errScheme
	} else if strings.HasPrefix(address, `"`) || strings.HasPrefix(address, "'") {
		return nil, errors.New("it starts with a quotation mark, which no shell has removed")
	}
	socket := scheme == "unix" || scheme == "redis+unix"
	if !socket && scheme != "" && scheme != "redis" && scheme != "rediss" {
		return nil, errScheme
	}

	// With an "@" in such a password, the rest of it would be taken for the host.
	if start, _, _ := strings.Cut(address, "?"); passwordSetting.MatchString(start) {
		return nil, errors.New(`the password goes before the host and an "@", with any "=" in it as %3D`)
	}
	var user, password string
	if at := strings.LastIndex(address, "@"); at >= 0 {
		if queryOption.MatchString(address[:at]) {
			return nil, errors.New(`write a "?" in the password as %3F, and an "@" in an option as %40`)
		}
		user, password = parseCredentials(address[:at])
		address = address[at+1:]
	}
	address, query, _ := strings.Cut(address, "?")
	hosts, db, _ := strings.Cut(address, "/")
	if socket || scheme == "" && db != "" && strings.Trim(hosts, ".") == "" {
		if address == "" {
			return nil, errors.New("the socket's path is missing")
		}
		if strings.Contains(hosts, ":") {
			return nil, errors.New(`an "@" must come between the password and the socket's path`)
		}
		server, err := parseOptions(&url.URL{Scheme: "unix", Path: "/socket", RawQuery: query}, user, password)
		if err != nil {
			return nil, err
		}
		server.Addr = unescape(address) // a URL's path could not be relative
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
		server, err := parseOptions(&url.URL{Scheme: cmp.Or(scheme, "redis"), Host: host, Path: "/" + db, RawQuery: query}, user, password)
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

func parseOptions(address *url.URL, user, password string) (*redis.Options, error) {
	server, err := redis.ParseURL(address.String())
	if err != nil {
		return nil, errors.New(`an option after "?" is unknown to go-redis, or has a wrong value`)
	}
	for _, n := range []int{server.PoolSize, server.MinIdleConns, server.MaxIdleConns, server.MaxActiveConns} {
		if n < 0 || n > maxConnections {
			return nil, fmt.Errorf(`a number of connections after "?" must be from 0 to %d`, maxConnections)
		}
	}
	server.Username, server.Password = user, password
	return server, nil
}

// parseCredentials reads a lone word as a password, as redis-cli does.
func parseCredentials(s string) (user, password string) {
	user, password, both := strings.Cut(s, ":")
	if !both {
		user, password = "", s
	}
	return unescape(user), unescape(password)
}

// unescape decodes s if it is percent-encoded, and otherwise takes it as typed.
func unescape(s string) string {
	if decoded, err := url.PathUnescape(s); err == nil {
		return decoded
	}
	return s
}

func parseHost(s, defaultPort string) (string, error) {
	match := hostAndPort.FindStringSubmatch(s)
	if match == nil {
		return "", errors.New("expected host or host:port, with an IPv6 address in brackets as in [::1]:6379")
	}
	port := cmp.Or(match[3], defaultPort)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("the port must be a number from 1 to 65535")
	}
	return net.JoinHostPort(match[1]+match[2], port), nil
}
