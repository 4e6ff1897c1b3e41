package doctor

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker/internal/address"
)

// Any role may read these. synchronous_commit is not among them, since the store
// sets it for itself.
const postgresSettings = `SELECT pg_is_in_recovery(), current_setting('fsync')::bool, current_setting('autovacuum')::bool,
	current_setting('synchronous_standby_names'), ARRAY(SELECT coalesce(application_name, '') FROM pg_stat_replication),
	(SELECT coalesce(string_agg(pubname, ', '), '') FROM pg_publication WHERE puballtables), pg_backend_pid()`

// checkPostgres judges the server's settings.
func checkPostgres(ctx context.Context, pool *pgxpool.Pool, guard safeguard) []finding {
	ctx, cancel := context.WithTimeout(ctx, 2*address.AnswerTime)
	defer cancel()
	var standby, fsync, autovacuum bool
	var synchronous, publications string
	var standbys []string
	var session, login uint32 // a pooler tells its clients of a process of its own invention
	err := pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		login = conn.Conn().PgConn().PID()
		row := conn.QueryRow(ctx, postgresSettings, pgx.QueryExecModeExec) // a pooler may keep no statements
		return row.Scan(&standby, &fsync, &autovacuum, &synchronous, &standbys, &publications, &session)
	})
	if err != nil {
		return []finding{{Status: unknown, Check: "node", Detail: "its settings cannot be read: " + err.Error()}}
	}
	if standby {
		return []finding{{
			Status: broken, Check: "node", Detail: "the server is a standby",
			Advice: "name the primary, or all servers with target_session_attrs=read-write",
		}}
	}

	persistence := finding{Check: "persistence", Detail: "every grant reaches the disk"}
	if !fsync {
		persistence.Status, persistence.Detail, persistence.Advice = risky, "fsync is off, so a crash can forget held locks, and no lock delay follows", "set fsync = on"
	}
	vacuum := finding{Check: "vacuum", Detail: "autovacuum is on"}
	if !autovacuum {
		vacuum.Status, vacuum.Detail, vacuum.Advice = risky, "autovacuum is off, so dead rows pile up and slow every lock", "set autovacuum = on"
	}
	findings := []finding{{Check: "node", Detail: "the primary answers"}, persistence, checkStandbys(standbys, synchronous, guard), vacuum}

	// Whether these do harm cannot be seen from here, so they are only advice.
	if session != login {
		findings = append(findings, finding{
			Check: "pooler", Detail: "there is a pooler, where renewals wait if long transactions fill the pool",
			Advice: "give locks a pool of their own at the pooler, or a direct connection",
		})
	}
	if publications != "" {
		findings = append(findings, finding{
			Check: "publication", Detail: "the locks' tables are published by " + publications,
			Advice: "migrate each subscriber too, or its replication stops at the first lock",
		})
	}
	return findings
}

var (
	// standbyCount matches the start of "2 (a, b)", "FIRST 2 (a, b)" or "ANY 2 (a, b)".
	standbyCount = regexp.MustCompile(`(?i)^\s*(?:first|any)?\s*(\d+)\s*\(`)
	// standbyName matches one name of such a list, which may be quoted.
	standbyName = regexp.MustCompile(`"((?:[^"]|"")*)"|([^\s,()]+)`)
)

// checkStandbys compares the names of the standbys that are connected with those that must
// confirm a commit. It reads the latter from the setting synchronous_standby_names, since an
// ordinary role may not see which standby is synchronous.
func checkStandbys(connected []string, setting string, guard safeguard) finding {
	confirming, list := min(len(setting), 1), setting
	if match := standbyCount.FindStringSubmatch(setting); match != nil {
		confirming, _ = strconv.Atoi(match[1]) // the server has checked it
		list = setting[len(match[0]):]
	}
	unlisted := slices.DeleteFunc(slices.Clone(connected), func(name string) bool { return listsStandby(list, name) })
	have := len(connected)

	f := finding{Check: "replicas", Detail: fmt.Sprintf("%d connected, and %d must confirm (synchronous_standby_names is %q)", have, confirming, setting)}
	switch {
	case have-len(unlisted) < confirming && len(unlisted) > 0:
		f.Status, f.Detail = broken, fmt.Sprintf("%s, but that does not name %q, so no grant is confirmed", f.Detail, unlisted)
		f.Advice = "put each standby's application_name in synchronous_standby_names"
	case have < confirming:
		f.Status, f.Detail, f.Advice = broken, f.Detail+", so no grant is confirmed", "bring the standby back"
	case have > confirming:
		return guard.warn(f.Check, f.Detail+", so a failover can forget held locks", "make every standby that can be promoted confirm each commit")
	}
	return f
}

// listsStandby compares names as the server does, whatever their letter case.
func listsStandby(list, name string) bool {
	return slices.ContainsFunc(standbyName.FindAllStringSubmatch(list, -1), func(match []string) bool {
		listed := strings.ReplaceAll(match[1], `""`, `"`) + match[2]
		return listed == "*" || strings.EqualFold(listed, name)
	})
}
