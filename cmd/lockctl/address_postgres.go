package main

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// No error here quotes the address. In one that is malformed, any part may be
// the password.

var (
	// lateAt matches a URL whose password ends the host early, so that the rest of
	// it would be read as a database or an option.
	lateAt        = regexp.MustCompile(`(?s)^\w+://.*[/?#].*@`)
	parameterName = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)
	// strayAddress matches a value that holds a URL, or a user and a password.
	strayAddress = regexp.MustCompile(`(?s)://|:.*@`)
)

var errPostgresForm = errors.New("expected a URL that starts with postgres:// and has a percent-encoded password, or pairs such as host=db dbname=shop")

// parsePostgres is pgx's parser, without its leniency. Pgx reads anything with a
// "=" in it as settings for a default server, and sends those that it does not know
// to that server, which quotes them in its error and its log.
func parsePostgres(address string) (*pgxpool.Config, error) {
	if scheme := schemeAtStart.FindString(address); scheme != "" {
		address = strings.ToLower(scheme) + address[len(scheme):]
		// The password ends at the last "@". From 5.11 pgx ends it at the first, and
		// would look up the rest as a host.
		address = strings.Replace(address, "@", "%40", max(strings.Count(address, "@")-1, 0))
	}
	if lateAt.MatchString(address) {
		return nil, errors.New(`write "/", "?" and "#" in the password as %2F, %3F and %23, and an "@" after the host as %40`)
	}
	config, err := pgxpool.ParseConfig(address)
	if file, ok := errors.AsType[*fs.PathError](err); ok && !mayHoldPassword(file.Path) {
		return nil, fmt.Errorf("a file that it names cannot be read: %w", file)
	}
	if err != nil || misplacesPassword(&config.ConnConfig.Config) {
		return nil, errPostgresForm
	}
	return config, nil
}

// misplacesPassword reports whether a setting that errors quote may hold a password.
// The settings include those from pgx's own variables, such as PGHOST.
func misplacesPassword(config *pgconn.Config) bool {
	for name, value := range config.RuntimeParams {
		if !parameterName.MatchString(name) || mayHoldPassword(name+"="+value) {
			return true
		}
	}
	for _, server := range config.Fallbacks {
		if mayHoldPassword(server.Host) {
			return true
		}
	}
	return mayHoldPassword(config.Host) || mayHoldPassword(config.User) || mayHoldPassword(config.Database)
}

func mayHoldPassword(value string) bool {
	return strayAddress.MatchString(value) || passwordSetting.MatchString(value)
}
