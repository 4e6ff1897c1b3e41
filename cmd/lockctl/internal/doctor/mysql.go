package doctor

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/locker/locker/internal/address"
)

// Any user may read these, on MySQL and on MariaDB. MariaDB spells some as words.
const mysqlSettings = `SELECT CONCAT(@@global.read_only) NOT IN ('0', 'OFF'), @@global.innodb_flush_log_at_trx_commit,
	CONCAT(@@global.log_bin) NOT IN ('0', 'OFF'), @@global.sync_binlog`

// checkMySQL judges the server's settings. The trial locks show whether the schema and
// the privileges are there.
func checkMySQL(ctx context.Context, db *sql.DB, guard safeguard) []finding {
	ctx, cancel := context.WithTimeout(ctx, 2*address.AnswerTime)
	defer cancel()
	var readOnly, binlog bool
	var flushLog, syncBinlog int64
	if err := db.QueryRowContext(ctx, mysqlSettings).Scan(&readOnly, &flushLog, &binlog, &syncBinlog); err != nil {
		return []finding{{Status: unknown, Check: "node", Detail: "its settings cannot be read: " + err.Error()}}
	}
	if readOnly {
		return []finding{{Status: broken, Check: "node", Detail: "the server is read-only, as a replica is", Advice: "name the primary"}}
	}

	persistence := finding{Check: "persistence", Detail: "every grant reaches the disk"}
	switch {
	case flushLog != 1 && flushLog != 3: // 3 is MariaDB's, and flushes more often than 1
		persistence = guard.warn(persistence.Check, fmt.Sprintf("innodb_flush_log_at_trx_commit is %d, so a crash can forget held locks", flushLog),
			"set innodb_flush_log_at_trx_commit = 1, and sync_binlog = 1 if there is a binary log")
	case binlog && syncBinlog != 1:
		persistence.Status, persistence.Advice = risky, "set sync_binlog = 1"
		persistence.Detail = fmt.Sprintf("sync_binlog is %d, so a crash of the machine can roll back grants that the binary log lacks", syncBinlog)
	}
	return []finding{{Check: "node", Detail: "the primary answers"}, persistence}
}
