package sqlstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// The server's error numbers.
const (
	erDatabaseDenied   = 1044
	erLoginDenied      = 1045
	erNoDatabase       = 1046
	erUnknownDatabase  = 1049
	erUnknownColumn    = 1054
	erSyntax           = 1064
	erUnknownCharset   = 1115
	erHostDenied       = 1130
	erTableDenied      = 1142
	erColumnDenied     = 1143
	erNoSuchTable      = 1146
	erPacketTooLarge   = 1153
	erUnknownVariable  = 1193
	erDeadlock         = 1213
	erWrongSetting     = 1231
	erUnknownCollation = 1273
	erReadOnly         = 1290
	erUnknownTimeZone  = 1298
	erNoSuchProcedure  = 1305
	erProcedureDenied  = 1370
	erNoLoginPlugin    = 1524 // which MySQL may also say of an unknown user
	erStatementBinlog  = 1665
	erNoPassword       = 1698
	erReadOnlyTx       = 1792
	erReadOnlyMode     = 1836
	erPasswordExpired  = 1862
	erBinaryJSON       = 3144
	erAccountLocked    = 3118
	erInsecure         = 3159
	erMariaDBLocked    = 4151
)

// The driver has no interface for the number, but starts its message with it.
var mysqlNumber = regexp.MustCompile(`^Error (\d+)\b`)

// mysqlCode returns the number of a server's error, or 0.
func mysqlCode(err error) int {
	for ; err != nil; err = errors.Unwrap(err) {
		if match := mysqlNumber.FindStringSubmatch(err.Error()); match != nil {
			code, _ := strconv.Atoi(match[1])
			return code
		}
	}
	return 0
}

func (mysql) classify(err error) error {
	switch mysqlCode(err) {
	case erNoSuchProcedure, erNoSuchTable:
		return rpc.Refused(err, migrateCure)
	case erDatabaseDenied, erTableDenied, erColumnDenied, erProcedureDenied:
		return rpc.Refused(err, "GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE on the database to this user, and "+migrateCure)
	case erLoginDenied, erNoPassword, erNoLoginPlugin, erHostDenied, erPasswordExpired, erAccountLocked, erMariaDBLocked:
		return rpc.Refused(err, "check the user, the password and the hosts that the account allows")
	case erInsecure:
		return rpc.Refused(err, "turn on TLS in the DSN")
	case erNoDatabase, erUnknownDatabase:
		return rpc.Refused(err, "name a database that exists in the DSN")
	case erUnknownVariable, erWrongSetting, erUnknownCharset, erUnknownCollation, erUnknownTimeZone, erBinaryJSON:
		return rpc.Refused(err, "check the parameters in the DSN")
	case erStatementBinlog:
		return rpc.Refused(err, "set binlog_format to ROW or MIXED")
	case erPacketTooLarge:
		return rpc.Refused(err, "raise max_allowed_packet to 4 MiB or more")
	case erReadOnlyTx:
		return fmt.Errorf("%w: locks and Record need a session and a transaction that can write: %w", backend.ErrInvalid, err)
	case erReadOnly, erReadOnlyMode:
		return fmt.Errorf("sqlstore: %w: %w", backend.ErrNotApplied, err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok || strings.Contains(err.Error(), "does not support TLS") {
		return rpc.Refused(err, "check the server's TLS, its certificate and the host's name")
	}
	return fmt.Errorf("sqlstore: %w", err)
}

// migrationCure returns what to do about a migration's error, or "" if it has no cure of its own.
func migrationCure(err error) string {
	switch mysqlCode(err) {
	case erDatabaseDenied, erTableDenied, erProcedureDenied:
		return "use a user that also has CREATE, INDEX and CREATE ROUTINE on the database, and grant this one EXECUTE"
	case erSyntax:
		return "the store needs MySQL 8.0.29 or MariaDB 10.6, or later"
	case erUnknownColumn:
		return "the database has other tables whose names start with locker_; use another"
	}
	return ""
}
