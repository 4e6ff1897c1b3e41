package postgres

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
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
	syntaxError           = "42601"
	invalidName           = "42602"
	undefinedObject       = "42704"
	duplicateObject       = "42710"
	duplicateFunction     = "42723"
	undefinedFunction     = "42883"
	undefinedTable        = "42P01"
	duplicateTable        = "42P07"
	fixedParameter        = "55P02"
	unknownTimeline       = "LK001" // the schema's own
	triggersOff           = "LK002" // the same
)

var (
	errNilPool = fmt.Errorf("%w: the pool is nil", backend.ErrInvalid)
	errNilDB   = fmt.Errorf("%w: the database is nil", backend.ErrInvalid)
	errClosed  = fmt.Errorf("%w: the PostgreSQL store is closed; close its clients first", backend.ErrInvalid)

	errBadURL      = errors.New("the database's URL is malformed")
	errUnconfirmed = errors.New("the commit was not confirmed by the synchronous standby")
	errUnfitServer = errors.New("the server is not fit for locks")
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
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return c.classifyDial(err, false)
	}
	switch sqlState(err) {
	case unknownSchema, undefinedFunction, undefinedTable:
		return rpc.Refused(err, "create schema "+c.quoted()+", or bring it up to date, with postgres.Migrate or lockctl migrate")
	case invalidParameter:
		// An older schema rejects a transaction's format, before it applies any of it.
		return rpc.Refused(err, "schema "+c.quoted()+" is older than this release; bring it up to date with postgres.Migrate or lockctl migrate")
	case unknownTimeline:
		return rpc.Refused(err, "grant the owner EXECUTE on it, or, if a failover cannot lose commits, pass postgres.WithLockDelay(0)")
	case triggersOff:
		return rpc.Refused(err, "give the store a pool that does not set it")
	}
	if cure := c.accessCure(err); cure != "" {
		return rpc.Refused(err, cure) // a pooler may log in only at the first statement
	}
	return fmt.Errorf("postgres: %w", err)
}

// classifyDial is classify for a connection that could not be made. If one was made
// before, a refusal may pass, as when a password is being changed.
//
// The error has a cause for each host, and for each way in which the driver tried it. After
// a failure over TLS it tries plain text, which a server may well refuse. So a refusal
// counts only if no attempt had an answer that may pass.
func (c *config) classifyDial(err error, loggedIn bool) error {
	if malformed, ok := errors.AsType[*url.Error](err); ok && malformed.Op == "parse" {
		return rpc.Refused(errBadURL, "percent-encode its password") // lib/pq's error quotes the whole URL
	}
	var cure string
	for _, cause := range causes(err) {
		own := cmp.Or(c.accessCure(cause), settingsCure(cause))
		if own == "" && (sqlState(cause) != "" || errors.Is(cause, errUnfitServer)) {
			cure = ""
			break
		}
		cure = cmp.Or(cure, own)
	}
	switch {
	case cure == "":
		return fmt.Errorf("postgres: %w: %w", backend.ErrNotApplied, err)
	case loggedIn:
		return rpc.RefusedForNow(rpc.Refused(err, cure))
	default:
		return rpc.Refused(err, cure)
	}
}

// accessCure returns what to do about an error that denies access, or "" for any other.
func (c *config) accessCure(err error) string {
	switch sqlState(err) {
	case insufficientPrivilege:
		return fmt.Sprintf("the role needs CONNECT on the database, USAGE on schema %[1]s, and EXECUTE on %[1]s.apply and %[1]s.guard", c.quoted())
	case invalidAuthorization, invalidPassword:
		return "check the user, the password and pg_hba.conf"
	case unknownDatabase:
		return "check the database's name"
	}
	if poolerSays(err, "authentication failed") || poolerSays(err, "no such ") {
		return "check the user, the password and the database's name against the pooler's"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "check sslrootcert and the host's name"
	}
	return ""
}

// settingsCure is accessCure for the settings that a new connection asks for.
func settingsCure(err error) string {
	_, malformed := errors.AsType[*pgconn.ParseConfigError](err)
	if malformed || slices.Contains([]string{undefinedObject, invalidParameter, fixedParameter, syntaxError, invalidName}, sqlState(err)) ||
		poolerSays(err, "unsupported startup parameter") {
		return "check the parameters in the pool's URL"
	}
	return ""
}

// poolerSays reports whether err is from PgBouncer, whose errors all have one code, and has the phrase.
func poolerSays(err error, phrase string) bool {
	return sqlState(err) == protocolViolation && strings.Contains(err.Error(), phrase)
}

// causes returns the errors that were joined to make err.
func causes(err error) (all []error) {
	for e := err; e != nil; e = errors.Unwrap(e) {
		if joined, ok := e.(interface{ Unwrap() []error }); ok {
			for _, cause := range joined.Unwrap() {
				all = append(all, causes(cause)...)
			}
			return all
		}
	}
	return []error{err}
}
