package address

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	defaultLockDelay = 10 * time.Second
	maxLockDelay     = 365 * 24 * time.Hour
)

// Options are the settings that are this library's, and not a driver's. Each is both
// an option in an address and a flag or variable of lockctl's.
type Options struct {
	// Lockctl is set by that program. Errors then name flags, and Open may contact a
	// Cluster's seeds, to spare a short-lived process the wait for one that is frozen.
	Lockctl bool

	Cluster, Quorum, Sharding bool
	Sentinel                  *string // the master's name
	SentinelPassword          string
	Prefix                    string
	Replicas                  int
	CACert, Cert, CertKey     string // paths of PEM files
	PasswordFile              string
	Schema                    *string
	LockDelay                 *time.Duration

	password string // from the option of that name, or the file
}

// Delay returns the lock delay, which has a default.
func (o *Options) Delay() time.Duration {
	if o.LockDelay == nil {
		return defaultLockDelay
	}
	return *o.LockDelay
}

var flagName = regexp.MustCompile(`--[a-z-]+`)

// errorf formats an error that names options as lockctl's flags. For other callers it
// spells them as in an address, so that --cert-key becomes cert_key=.
func (o *Options) errorf(format string, args ...any) error {
	if !o.Lockctl {
		format = flagName.ReplaceAllStringFunc(format, func(flag string) string { return strings.ReplaceAll(flag[2:], "-", "_") + "=" })
	}
	return fmt.Errorf(format, args...)
}

// check refuses the options that a kind of store lacks. It also refuses the values that
// the store would refuse, since a store says so only at its first request.
func (o *Options) check(kind Kind) error {
	_, afterBrace, hasBrace := strings.Cut(o.Prefix, "{")
	switch {
	case o.Delay() > maxLockDelay:
		return fmt.Errorf("a lock delay of %v; it must be from 0 to a year", o.Delay())
	case kind == Postgres && o.Prefix != "":
		return o.errorf("PostgreSQL has no --prefix; use --schema to keep locks apart")
	case kind == MySQL && (o.Prefix != "" || o.Schema != nil):
		return o.errorf("MySQL has no --prefix or --schema; use another database to keep locks apart")
	case kind == Redis && o.Schema != nil:
		return o.errorf("--schema is for PostgreSQL alone; on Redis, use --prefix")
	case kind != Redis && (o.Cluster || o.Sentinel != nil || o.Quorum || o.Sharding || o.Replicas != 0):
		return o.errorf("--cluster, --sentinel, --quorum, --sharding and --replicas are for Redis alone")
	case kind == Postgres && cmp.Or(o.CACert, o.Cert, o.CertKey) != "":
		return errors.New("for PostgreSQL, give certificates in the URL, as sslrootcert, sslcert and sslkey")
	case o.Cluster && o.Quorum, o.Sentinel != nil && (o.Cluster || o.Quorum):
		return o.errorf("give only one of --cluster, --sentinel and --quorum")
	case o.Replicas < 0:
		return fmt.Errorf("%d replicas; the number must not be negative", o.Replicas)
	case hasBrace && strings.Index(afterBrace, "}") < 1:
		return o.errorf("the first { of --prefix must begin a hash tag such as {app}")
	}
	return nil
}

// takeQuery sets the options that query has, and returns the rest of it for the driver.
// The options that other takes are left out too. A switch with no "=" is true.
func (o *Options) takeQuery(query string, other func(name, value string) (bool, error)) (string, error) {
	var rest []string
	for option := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, hasValue := strings.Cut(option, "=")
		if decoded, err := url.QueryUnescape(value); err == nil {
			value = decoded
		}
		if !hasValue {
			switch plainName(name) {
			case "cluster", "quorum", "sharding":
				value = "true"
			default:
				return "", errors.New(`an option after "?" lacks its "=" and value`)
			}
		}
		taken, err := o.take(name, value)
		if !taken {
			taken, err = other(name, value)
		}
		if err != nil {
			return "", err
		}
		if !taken {
			rest = append(rest, option)
		}
	}
	return strings.Join(rest, "&"), nil
}

// plainName makes lock_delay, lock-delay and lockDelay the same.
func plainName(name string) string {
	return strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(name))
}

// take sets the option with this name, and reports whether there is one.
func (o *Options) take(name, value string) (taken bool, err error) {
	switch plainName(name) {
	case "cluster":
		err = set(&o.Cluster, value, parseBool)
	case "quorum":
		err = set(&o.Quorum, value, parseBool)
	case "sharding":
		err = set(&o.Sharding, value, parseBool)
	case "sentinel":
		err = setOptional(&o.Sentinel, value, parseText)
	case "sentinelpassword":
		err = set(&o.SentinelPassword, value, parseSecret)
	case "passwordfile":
		err = set(&o.PasswordFile, value, parseSecret)
	case "prefix":
		err = set(&o.Prefix, value, parseText)
	case "replicas":
		err = set(&o.Replicas, value, ParseCount)
	case "cacert":
		err = set(&o.CACert, value, parseText)
	case "cert":
		err = set(&o.Cert, value, parseText)
	case "certkey":
		err = set(&o.CertKey, value, parseText)
	case "schema":
		err = setOptional(&o.Schema, value, parseText)
	case "lockdelay":
		err = setOptional(&o.LockDelay, value, ParseDuration)
	default:
		return false, nil
	}
	return true, optionError(name, err)
}

// optionError puts an option's name before err, unless that is nil.
func optionError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("option %s: %w", name, err)
}

// errTwoValues is an error, and not settled by some order, because clients that settle
// on different prefixes or schemas do not exclude each other.
var errTwoValues = errors.New("it is given twice, with different values")

// set fills a field whose zero value means that it has not been given.
func set[T comparable](field *T, text string, parse func(string) (T, error)) error {
	value, err := parse(text)
	if err != nil {
		return err
	}
	var unset T
	if *field != unset && *field != value {
		return errTwoValues
	}
	*field = value
	return nil
}

// setOptional fills a field that is nil until it has been given.
func setOptional[T comparable](field **T, text string, parse func(string) (T, error)) error {
	value, err := parse(text)
	if err != nil {
		return err
	}
	if *field != nil && **field != value {
		return errTwoValues
	}
	*field = &value
	return nil
}

// parseText is for values that later errors may quote.
func parseText(text string) (string, error) {
	if MayHoldPassword(text) {
		return "", errors.New(`its value looks like a password or an address; separate options with "&"`)
	}
	return text, nil
}

// parseSecret is for values that no error quotes.
func parseSecret(text string) (string, error) { return text, nil }

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "true", "yes":
		return true, nil
	case "0", "false", "no":
		return false, nil
	}
	return false, errors.New("expected true or false")
}

// ParseCount reads a decimal number.
func ParseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, errors.New("expected a whole number")
	}
	return n, nil
}
