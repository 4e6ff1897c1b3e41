package postgres

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locker/locker/backend"
)

// SQLSTATE codes.
const (
	protocolViolation     = "08P01"
	invalidParameter      = "22023"
	readOnlyTransaction   = "25006"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	unknownDatabase       = "3D000"
	unknownSchema         = "3F000"
	insufficientPrivilege = "42501"
	duplicateObject       = "42710"
	duplicateFunction     = "42723"
	undefinedFunction     = "42883"
	undefinedTable        = "42P01"
	duplicateTable        = "42P07"
	unknownTimeline       = "LK001" // the schema's own
	triggersOff           = "LK002" // the same
)

var (
	errNilPool = fmt.Errorf("%w: the pool is nil", backend.ErrInvalid)
	errClosed  = fmt.Errorf("%w: the PostgreSQL store is closed; close its clients first", backend.ErrInvalid)

	errUnconfirmed = errors.New("postgres: the commit was not confirmed by the synchronous standby")
)

// sqlState returns the code of a server's error, from any driver that tells it.
func sqlState(err error) string {
	if e, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return e.SQLState()
	}
	return ""
}

// classify gives a driver's error its class in the backend contract, and its cure.
func (c *config) classify(err error) error {
	refused := func(cure string) error { return fmt.Errorf("%w: %w; %s", backend.ErrRefused, err, cure) }
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch sqlState(err) {
	case unknownSchema, undefinedFunction, undefinedTable:
		return refused("create schema " + c.quoted() + " with postgres.Migrate or lockctl migrate")
	case invalidParameter:
		// An older schema rejects a transaction's format, before it applies any of it.
		if !connecting {
			return refused("schema " + c.quoted() + " is older than this release; bring it up to date with postgres.Migrate or lockctl migrate")
		}
	case unknownTimeline:
		return refused("grant the owner EXECUTE on it, or, if a failover cannot lose commits, pass postgres.WithLockDelay(0)")
	case triggersOff:
		return refused("give the store a pool that does not set it")
	case insufficientPrivilege:
		return refused(fmt.Sprintf("the role needs CONNECT on the database, USAGE on schema %[1]s, and EXECUTE on %[1]s.apply and %[1]s.guard", c.quoted()))
	case invalidAuthorization, invalidPassword:
		return refused("check the user, the password and pg_hba.conf")
	case unknownDatabase:
		return refused("check the database's name")
	case protocolViolation:
		// PgBouncer gives this code to every error of its own.
		if text := err.Error(); strings.Contains(text, "authentication failed") || strings.Contains(text, "no such ") {
			return refused("check the user, the password and the database's name against the pooler's")
		}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refused("check sslrootcert and the host's name")
	}
	if connecting {
		return fmt.Errorf("postgres: %w: %w", backend.ErrNotApplied, err)
	}
	return fmt.Errorf("postgres: %w", err)
}
