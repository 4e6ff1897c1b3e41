package locker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
)

// Twenty buyers want ten items. With redisv9.New(rdb) in place of memory.New(),
// they could be in twenty processes.
func Example() {
	locks := locker.New(memory.New())
	defer locks.Close()

	stock, sold := 10, 0
	var buyers sync.WaitGroup
	for range 20 {
		buyers.Go(func() {
			err := locks.Do(context.Background(), "stock:42", func(context.Context) error {
				if stock > 0 {
					stock--
					sold++
				}
				return nil
			})
			if err != nil {
				log.Print(err)
			}
		})
	}
	buyers.Wait()
	fmt.Println("sold", sold, "left", stock)
	// Output: sold 10 left 0
}

// Code that already holds a key can lock it again, if it passes the context on.
func ExampleClient_Do() {
	locks := locker.New(memory.New())
	defer locks.Close()

	charge := func(ctx context.Context) error {
		return locks.Do(ctx, "order:7", func(context.Context) error {
			fmt.Println("charged")
			return nil
		})
	}
	err := locks.Do(context.Background(), "order:7", func(ctx context.Context) error {
		fmt.Println("reserved")
		return charge(ctx)
	})
	fmt.Println(err)
	// Output:
	// reserved
	// charged
	// <nil>
}

func ExampleClient_Lock() {
	locks := locker.New(memory.New())
	defer locks.Close()

	lock, err := locks.Lock(context.Background(), "report", locker.WithWait(5*time.Second))
	if err != nil {
		log.Print(err)
		return
	}
	ctx := lock.Context() // do the work under this
	fmt.Println("held:", ctx.Err())

	if err := lock.Unlock(); errors.Is(err, locker.ErrLost) {
		fmt.Println("someone else may have held the key meanwhile")
	}
	fmt.Println("unlocked:", ctx.Err())
	// Output:
	// held: <nil>
	// unlocked: context canceled
}

func ExampleClient_TryLock() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	for _, host := range []string{"host-1", "host-2"} {
		lock, err := locks.TryLock(ctx, "backup", locker.WithMetadata(host))
		if busy, ok := errors.AsType[*locker.BusyError](err); ok {
			fmt.Println(host, "leaves it to", busy.Holder.Metadata)
			continue
		} else if err != nil {
			log.Print(err)
			return
		}
		defer lock.Unlock()
		fmt.Println(host, "makes the backup")
	}
	// Output:
	// host-1 makes the backup
	// host-2 leaves it to host-1
}

// Transfers in opposite directions do not deadlock.
func ExampleClient_LockAll() {
	locks := locker.New(memory.New())
	defer locks.Close()

	balance := map[string]int{"alice": 100, "bob": 100}
	transfer := func(from, to string, amount int) {
		lock, err := locks.LockAll(context.Background(), []string{"account:" + from, "account:" + to})
		if err != nil {
			log.Print(err)
			return
		}
		defer lock.Unlock()
		balance[from] -= amount
		balance[to] += amount
	}

	var wg sync.WaitGroup
	wg.Go(func() { transfer("alice", "bob", 30) })
	wg.Go(func() { transfer("bob", "alice", 10) })
	wg.Wait()
	fmt.Println(balance)
	// Output: map[alice:80 bob:120]
}

func ExampleClient_Once() {
	locks := locker.New(memory.New())
	defer locks.Close()

	for range 2 {
		ran, err := locks.Once(context.Background(), "invoices:2026-01", 24*time.Hour, func(context.Context) error {
			fmt.Println("sending invoices")
			return nil
		})
		fmt.Println(ran, err)
	}
	// Output:
	// sending invoices
	// true <nil>
	// false <nil>
}

// A web request takes a lock and hands it to a queued job, so that the key is
// not free in between.
func ExampleLock_Detach() {
	ctx := context.Background()
	store := memory.New()
	web, worker := locker.New(store), locker.New(store)
	defer web.Close()
	defer worker.Close()

	lock, err := web.Lock(ctx, "export:7")
	if err != nil {
		log.Print(err)
		return
	}
	defer lock.Unlock() // does nothing once Detach has succeeded
	ticket, err := lock.Detach(ctx, 5*time.Minute)
	if err != nil {
		log.Print(err)
		return
	}

	// The ticket travels with the job.
	resumed, err := worker.Resume(ctx, ticket)
	if err != nil {
		log.Print(err)
		return
	}
	defer resumed.Unlock()
	fmt.Println("same fence:", resumed.Fence() == lock.Fence())

	_, err = worker.Resume(ctx, ticket)
	fmt.Println("ticket is spent:", errors.Is(err, locker.ErrLost))
	// Output:
	// same fence: true
	// ticket is spent: true
}

// The guarded resource refuses a holder that has been overtaken, even one that
// does not know it yet.
func ExampleLock_Fence() {
	ctx := context.Background()
	store := memory.New()
	locks := locker.New(store)
	defer locks.Close()

	var highest int64
	write := func(ctx context.Context) error {
		fence := locker.FromContext(ctx).Fence()
		if fence < highest {
			return errors.New("stale fence")
		}
		highest = fence
		return nil
	}

	stale, err := locks.Lock(ctx, "ledger")
	if err != nil {
		log.Print(err)
		return
	}
	defer stale.Unlock()
	store.Lose("ledger")

	fmt.Println("new holder:", locks.Do(ctx, "ledger", write))
	fmt.Println("old holder:", write(stale.Context()))
	// Output:
	// new holder: <nil>
	// old holder: stale fence
}

func ExampleClient_Break() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	stuck, err := locks.Lock(ctx, "import", locker.WithMetadata("host-3"))
	if err != nil {
		log.Print(err)
		return
	}
	if info, err := locks.Inspect(ctx, "import"); err == nil {
		fmt.Println(info.Kind, info.Holders[0].Metadata)
	}
	fmt.Println(locks.Break(ctx, "import"))
	fmt.Println(errors.Is(stuck.Unlock(), locker.ErrLost))
	// Output:
	// exclusive host-3
	// <nil>
	// true
}

func ExampleShared() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	for range 2 {
		reader, err := locks.TryLock(ctx, "catalog", locker.Shared())
		if err != nil {
			log.Print(err)
			return
		}
		defer reader.Unlock()
		fmt.Println("reading")
	}
	_, err := locks.TryLock(ctx, "catalog")
	fmt.Println("writer:", err)
	// Output:
	// reading
	// reading
	// writer: locker: lock is busy: "catalog"
}

func ExampleWithPermits() {
	locks := locker.New(memory.New())
	defer locks.Close()

	for i := range 3 {
		permit, err := locks.TryLock(context.Background(), "encoder", locker.WithPermits(2))
		fmt.Println(i, err)
		if err == nil {
			defer permit.Unlock()
		}
	}
	// Output:
	// 0 <nil>
	// 1 <nil>
	// 2 locker: lock is busy: "encoder"
}

// Policies nest. This one tries again at once, twice, then backs off, and gives
// up after five attempts in all.
func ExampleWithRetry() {
	ctx := context.Background()
	policy := locker.LimitAttempts(5, locker.Spin(2, locker.ExponentialBackoff(time.Millisecond, time.Second)))
	locks := locker.New(memory.New(), locker.WithRetry(policy))
	defer locks.Close()

	held, err := locks.Lock(ctx, "report")
	if err != nil {
		log.Print(err)
		return
	}
	defer held.Unlock()

	_, err = locks.Lock(ctx, "report")
	fmt.Println(err)
	// Output: locker: lock is busy: "report"
}

// A policy is a function of the number of attempts that have failed.
func ExampleBackoff() {
	store := memory.New()
	store.SetError(errors.New("connection refused"))
	locks := locker.New(store, locker.WithRetry(func(failed int) (time.Duration, bool) {
		fmt.Println("failed:", failed)
		return time.Duration(failed) * time.Millisecond, failed < 3
	}))
	defer locks.Close()

	_, err := locks.Lock(context.Background(), "report")
	fmt.Println(err)
	store.SetError(nil)
	// Output:
	// failed: 1
	// failed: 2
	// failed: 3
	// locker: store unavailable: connection refused
}

func ExampleWithHook() {
	locks := locker.New(memory.New(), locker.WithHook(func(_ context.Context, e locker.Event) {
		fmt.Println(e.Kind, e.Key, e.Outcome())
	}))
	defer locks.Close()

	if err := locks.Do(context.Background(), "report", func(context.Context) error { return nil }); err != nil {
		log.Print(err)
	}
	// Output:
	// attempt report ok
	// grant report ok
	// release report ok
}

func ExampleWithLogger() {
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			switch a.Key {
			case slog.TimeKey, "wait", "hold", "fence": // these differ from run to run
				return slog.Attr{}
			}
			return a
		},
	}))
	locks := locker.New(memory.New(), locker.WithLogger(logger))
	defer locks.Close()

	if err := locks.Do(context.Background(), "report", func(context.Context) error { return nil }); err != nil {
		log.Print(err)
	}
	// Output:
	// level=INFO msg="lock grant" key=report outcome=ok
	// level=INFO msg="lock release" key=report outcome=ok
}
