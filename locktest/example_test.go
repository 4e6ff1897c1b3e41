package locktest_test

// A Store needs a test, so these examples are tests.

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/locktest"
)

// payouts is the code under test. In production its guard is that of a SQL store.
type payouts struct {
	locks *locker.Client
	guard func(ctx context.Context, tx *sql.Tx, key string) error
	check func(ctx context.Context) error // slow work before the payment
	paid  int
}

func (p *payouts) pay(ctx context.Context) error {
	return p.locks.Do(ctx, "lock:payout:42", func(ctx context.Context) error {
		if err := p.check(ctx); err != nil {
			return err
		}
		var tx *sql.Tx // a real one would begin here
		if err := p.guard(ctx, tx, "lock:payout:42"); err != nil {
			return err
		}
		p.paid++
		return nil
	})
}

func newPayouts(store *locktest.Store, check func(context.Context) error) *payouts {
	return &payouts{
		locks: store.Client(), check: check,
		guard: func(ctx context.Context, _ *sql.Tx, key string) error { return store.Guard(ctx, key) },
	}
}

func TestExampleWorkStopsWhenItsLockIsLost(t *testing.T) {
	store := locktest.New(t)
	p := newPayouts(store, func(ctx context.Context) error {
		store.Lose("lock:payout:42")
		return ctx.Err()
	})
	if err := p.pay(t.Context()); !errors.Is(err, locker.ErrLost) || p.paid != 0 {
		t.Fatalf("paid %d times, with error %v", p.paid, err)
	}
}

func TestExampleTheGuardStopsAPausedProcess(t *testing.T) {
	store := locktest.New(t)
	p := newPayouts(store, func(ctx context.Context) error {
		store.LoseSilently("lock:payout:42")
		return ctx.Err() // nil, so only the guard can stop the payment
	})
	if err := p.pay(t.Context()); !errors.Is(err, locker.ErrLost) || p.paid != 0 {
		t.Fatalf("paid %d times, with error %v", p.paid, err)
	}
}

func TestExampleAStandbyTakesOverAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := locktest.New(t)
		first := newPayouts(store, func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		go func() { _ = first.pay(t.Context()) }()
		synctest.Wait()
		store.Crash(first.locks)

		began := time.Now()
		standby := newPayouts(store, func(context.Context) error { return nil })
		if err := standby.pay(t.Context()); err != nil {
			t.Fatal(err)
		}
		if waited := time.Since(began).Round(time.Second); waited != 10*time.Second {
			t.Errorf("waited %v, want the default TTL", waited)
		}
	})
}
