package address

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/backend/postgres"
)

// lateAt matches a URL whose password ends the host early, so that the rest of
// it would be read as a database or an option.
var lateAt = regexp.MustCompile(`(?s)^\w+://.*[/?#].*@`)

var errPostgresForm = errors.New("expected a URL that starts with postgres:// and has a percent-encoded password, or pairs such as host=db dbname=shop")

// parsePostgres is pgx's parser, without its leniency. Pgx reads anything with a
// "=" in it as settings for a default server, and sends those that it does not know
// to that server.
func (d *Deployment) parsePostgres(address string) error {
	if scheme, rest := cutScheme(address); scheme != "" {
		// The password ends at the last "@". From 5.11 pgx ends it at the first, and
		// would look up the rest as a host.
		address = scheme + "://" + strings.Replace(rest, "@", "%40", max(strings.Count(rest, "@")-1, 0))
	}
	if lateAt.MatchString(address) {
		return errors.New(`write "/", "?" and "#" in the password as %2F, %3F and %23, and an "@" after the host as %40`)
	}
	config, err := pgxpool.ParseConfig(address)
	if file, ok := errors.AsType[*fs.PathError](err); ok && !MayHoldPassword(file.Path) {
		return fmt.Errorf("a file that it names cannot be read: %w", file)
	}
	if err != nil {
		return errPostgresForm
	}

	conn := config.ConnConfig
	for name, value := range conn.RuntimeParams {
		taken, err := d.take(name, value)
		if err != nil {
			return err
		}
		if taken {
			delete(conn.RuntimeParams, name)
		}
	}
	// Errors quote these. They may also come from pgx's own variables, such as PGHOST.
	quoted := []string{conn.Host, conn.User, conn.Database}
	for _, server := range conn.Fallbacks {
		quoted = append(quoted, server.Host)
	}
	if misplacesPassword(conn.RuntimeParams) || slices.ContainsFunc(quoted, MayHoldPassword) {
		return errPostgresForm
	}
	if err := checkUser(conn.User, conn.Password); err != nil {
		return err
	}
	if config.HealthCheckPeriod <= 0 { // pgx would panic, in a goroutine of its own
		return errors.New("pool_health_check_period must be positive")
	}
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTime)
	d.postgres = config
	return nil
}

func (o *Options) postgresOptions() []postgres.Option {
	options := []postgres.Option{postgres.WithLockDelay(o.Delay())}
	if o.Schema != nil {
		options = append(options, postgres.WithSchema(*o.Schema))
	}
	return options
}

// PostgresMigrations returns the scripts that make the schema that the options name.
func (o *Options) PostgresMigrations() ([]string, error) {
	return postgres.Migrations(o.postgresOptions()...)
}

func (c *Connection) openPostgres() (err error) {
	if _, err := c.PostgresMigrations(); err != nil { // which checks the schema's name
		return err
	}
	if c.Pool, err = pgxpool.NewWithConfig(context.Background(), c.postgres); err != nil {
		return fmt.Errorf("the pool's options are wrong: %w", err)
	}
	c.Store = postgres.New(c.Pool, c.postgresOptions()...)
	return nil
}
