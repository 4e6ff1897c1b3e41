package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/internal/testkit/testproc"
)

// shortTTL lets a test outlast a dead holder.
const shortTTL = time.Second

var roles = testproc.Roles{"waiter": role(runWaiter), "counter": role(runCounter), "payer": role(runPayer)}

// role gives a process its app. Its first argument is the DSN.
func role(run func(a app, args []string) error) func([]string) error {
	return func(args []string) (err error) {
		var a app
		sqlite := strings.HasPrefix(args[0], "file:")
		if a.db, err = sql.Open(map[bool]string{true: "sqlite", false: "mysql"}[sqlite], args[0]); err != nil {
			return err
		}
		a.store = storeFor(sqlite, a.db)
		defer a.store.Close()
		a.Client = locker.New(a.store)
		defer a.Close()
		return run(a, args[1:])
	}
}

func (s *site) start(t testing.TB, role string, args ...string) *testproc.Process {
	return testproc.Start(t, role, append([]string{s.dsn("")}, args...)...)
}

const (
	counters   = 4
	increments = 25
)

// runCounter migrates, and then adds to a counter in a way that loses updates without the lock.
func runCounter(a app, _ []string) error {
	ctx := context.Background()
	if err := a.store.Migrate(ctx); err != nil {
		return err
	}
	for range increments {
		if err := a.Do(ctx, "counter", func(ctx context.Context) error {
			var n, last int64
			if err := a.db.QueryRowContext(ctx, "SELECT n, fence FROM counter").Scan(&n, &last); err != nil {
				return err
			}
			fence := locker.FromContext(ctx).Fence()
			if fence <= last {
				return fmt.Errorf("fence %d follows %d", fence, last)
			}
			_, err := a.db.ExecContext(ctx, "UPDATE counter SET n = ?, fence = ?", n+1, fence)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func TestProcessesMigrateTogetherAndExcludeEachOther(t *testing.T) {
	t.Parallel()
	for _, d := range databases {
		t.Run(d.name, func(t *testing.T) {
			slow(t)
			t.Parallel()
			s := d.site(t)
			s.exec("CREATE TABLE counter (n BIGINT, fence BIGINT)")
			s.exec("INSERT INTO counter VALUES (0, 0)")
			var all []*testproc.Process
			for range counters {
				all = append(all, s.start(t, "counter"))
			}
			for _, p := range all {
				require.NoError(t, p.Wait())
			}
			assert.Equal(t, counters*increments, s.number("SELECT n FROM counter"))
		})
	}
}

// pay makes a payment exactly once. It calls pause before and after its commit.
func (a app) pay(ctx context.Context, payer string, ttl time.Duration, pause func(moment string)) (receipt []byte, ran bool, err error) {
	return a.OnceValue(ctx, "payout", time.Hour, func(ctx context.Context) ([]byte, error) {
		tx, err := a.db.BeginTx(context.WithoutCancel(ctx), nil)
		if err != nil {
			return nil, err
		}
		defer tx.Rollback() //nolint:errcheck // it fails after the commit
		if err := a.store.Record(ctx, tx, "payout", []byte(payer)); err != nil {
			return nil, err
		}
		if _, err := tx.Exec("INSERT INTO payments VALUES (?)", payer); err != nil {
			return nil, err
		}
		pause("before")
		if err := tx.Commit(); err != nil {
			return nil, err
		}
		pause("after")
		return []byte(payer), nil
	}, locker.WithTTL(ttl), locker.WithWait(patience))
}

// runPayer says when it has reached the moment that it is given, and waits for a line there.
func runPayer(a app, args []string) error {
	_, _, err := a.pay(context.Background(), "child", 2*shortTTL, func(moment string) {
		if moment == args[0] {
			fmt.Println("paused")
			_, _ = testproc.ReadLine()
		}
	})
	return err
}

func TestWorkIsDoneExactlyOnceThoughItsProcessIsKilled(t *testing.T) {
	t.Parallel()
	for moment, payer := range map[string]string{"before": "parent", "after": "child"} {
		t.Run(moment+" the commit", func(t *testing.T) {
			on(t, databases, func(t *testing.T, s *site) {
				slow(t)
				s.exec("CREATE TABLE payments (payer VARCHAR(10))")
				child := s.start(t, "payer", moment)
				child.Expect("paused")
				child.Kill()

				receipt, ran, err := s.app().pay(t.Context(), "parent", time.Minute, func(string) {})
				require.NoError(t, err)
				assert.Equal(t, payer, string(receipt))
				assert.Equal(t, payer == "parent", ran)
				assert.Equal(t, 1, s.number("SELECT COUNT(*) FROM payments"))
				assert.Equal(t, 1, s.number("SELECT COUNT(*) FROM payments WHERE payer = '"+payer+"'"))
			})
		})
	}
}

// The lease lapses while its process is frozen in the transaction. Those who wait must neither
// run the work nor miss its value.
func TestFrozenPayerStillPaysAlone(t *testing.T) {
	on(t, servers, func(t *testing.T, s *site) {
		slow(t)
		s.exec("CREATE TABLE payments (payer VARCHAR(10))")
		child, a := s.start(t, "payer", "before"), s.app()
		child.Expect("paused")
		child.Freeze()

		const waiters = 3
		receipts := make(chan string, waiters)
		for i := range waiters {
			go func() {
				receipt, _, err := a.pay(t.Context(), "waiter"+strconv.Itoa(i), time.Minute, func(string) {})
				assert.NoError(t, err)
				receipts <- string(receipt)
			}()
		}
		a.awaitWaiters(t, "payout", waiters)
		a.awaitOnlyAGuard(t, "payout")
		child.Thaw()
		child.Send("")
		for range waiters {
			assert.Equal(t, "child", <-receipts)
		}
		assert.Equal(t, 1, s.number("SELECT COUNT(*) FROM payments"))
	})
}

// awaitOnlyAGuard waits until the key's lease is over, and a guard keeps it.
func (a app) awaitOnlyAGuard(t *testing.T, key string) {
	await(t, "the lease to end", func() bool {
		info, err := a.Inspect(t.Context(), key)
		require.NoError(t, err)
		require.Len(t, info.Holders, 1)
		return info.Holders[0].TTL == 0
	})
}
