package locker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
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
			err := locks.Do(context.Background(), "lock:stock:42", func(context.Context) error {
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
		return locks.Do(ctx, "lock:order:7", func(context.Context) error {
			fmt.Println("charged")
			return nil
		})
	}
	err := locks.Do(context.Background(), "lock:order:7", func(ctx context.Context) error {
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

	lock, err := locks.Lock(context.Background(), "lock:report", locker.WithWait(5*time.Second))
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
		lock, err := locks.TryLock(ctx, "lock:backup", locker.WithMetadata(host))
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
		lock, err := locks.LockAll(context.Background(), []string{"lock:account:" + from, "lock:account:" + to})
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
		ran, err := locks.Once(context.Background(), "lock:invoices:2026-01", 24*time.Hour, func(context.Context) error {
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

// A webhook that is delivered twice charges once, and gets the same answer.
func ExampleClient_OnceValue() {
	locks := locker.New(memory.New())
	defer locks.Close()

	charges := 0
	for range 2 {
		receipt, ran, err := locks.OnceValue(context.Background(), "lock:webhook:evt-81", 24*time.Hour, func(context.Context) ([]byte, error) {
			charges++
			return fmt.Append(nil, "receipt ", charges), nil
		})
		fmt.Println(string(receipt), ran, err)
	}
	// Output:
	// receipt 1 true <nil>
	// receipt 1 false <nil>
}

func ExampleClient_Forget() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	rebuild := func(context.Context) error { return nil }
	fmt.Println(locks.Once(ctx, "lock:rebuild", time.Hour, rebuild))
	fmt.Println(locks.Once(ctx, "lock:rebuild", time.Hour, rebuild))
	if err := locks.Forget(ctx, "lock:rebuild"); err != nil {
		log.Print(err)
	}
	fmt.Println(locks.Once(ctx, "lock:rebuild", time.Hour, rebuild))
	// Output:
	// true <nil>
	// false <nil>
	// true <nil>
}

// A web request takes a lock and hands it to a queued job, so that the key is
// not free in between.
func ExampleLock_Detach() {
	ctx := context.Background()
	store := memory.New()
	web, worker := locker.New(store), locker.New(store)
	defer web.Close()
	defer worker.Close()

	lock, err := web.Lock(ctx, "lock:export:7")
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
func ExampleFence() {
	ctx := context.Background()
	store := memory.New()
	locks := locker.New(store)
	defer locks.Close()

	var highest int64
	write := func(ctx context.Context) error {
		fence, err := locker.Fence(ctx, "lock:ledger")
		if err != nil {
			return err
		}
		if fence < highest {
			return errors.New("stale fence")
		}
		highest = fence
		return nil
	}

	stale, err := locks.Lock(ctx, "lock:ledger")
	if err != nil {
		log.Print(err)
		return
	}
	defer stale.Unlock()
	store.Lose("lock:ledger")

	fmt.Println("new holder:", locks.Do(ctx, "lock:ledger", write))
	fmt.Println("old holder is refused:", write(stale.Context()) != nil)
	// Output:
	// new holder: <nil>
	// old holder is refused: true
}

// A worker takes whichever partition is free.
func ExampleClient_LockAny() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	taken, err := locks.LockAll(ctx, []string{"lock:partition:0", "lock:partition:2"})
	if err != nil {
		log.Print(err)
		return
	}
	defer taken.Unlock()

	lock, err := locks.LockAny(ctx, []string{"lock:partition:0", "lock:partition:1", "lock:partition:2"})
	if err != nil {
		log.Print(err)
		return
	}
	defer lock.Unlock()
	fmt.Println(lock.Keys())
	// Output: [lock:partition:1]
}

func ExampleClient_Watch() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	lock, err := locks.Lock(ctx, "lock:import", locker.WithMetadata("host-3"))
	if err != nil {
		log.Print(err)
		return
	}
	defer lock.Unlock()

	for info, err := range locks.Watch(ctx, "lock:import") {
		if err != nil {
			log.Print(err)
			return
		}
		if info.Kind == locker.KindFree {
			fmt.Println("free")
			break
		}
		fmt.Println("held by", info.Holders[0].Metadata)
		if err := lock.Unlock(); err != nil {
			log.Print(err)
		}
	}
	// Output:
	// held by host-3
	// free
}

func ExampleClient_List() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	lock, err := locks.LockAll(ctx, []string{"lock:job:backup", "lock:job:report", "lock:stock:42"})
	if err != nil {
		log.Print(err)
		return
	}
	defer lock.Unlock()

	var jobs []string
	for info, err := range locks.List(ctx, "lock:job:") {
		if err != nil {
			log.Print(err)
			return
		}
		jobs = append(jobs, info.Key)
	}
	slices.Sort(jobs) // they come in no order
	fmt.Println(jobs)
	// Output: [lock:job:backup lock:job:report]
}

// A job that has begun keeps its lock until it is done.
func ExampleClient_Shutdown() {
	locks := locker.New(memory.New())

	lock, err := locks.Lock(context.Background(), "lock:report")
	if err != nil {
		log.Print(err)
		return
	}
	go func() {
		defer lock.Unlock()
		time.Sleep(10 * time.Millisecond)
		fmt.Println("job:", lock.Context().Err())
	}()

	grace, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	fmt.Println("shutdown:", locks.Shutdown(grace))
	// Output:
	// job: <nil>
	// shutdown: <nil>
}

func ExampleClient_Break() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	stuck, err := locks.Lock(ctx, "lock:import", locker.WithMetadata("host-3"))
	if err != nil {
		log.Print(err)
		return
	}
	if info, err := locks.Inspect(ctx, "lock:import"); err == nil {
		fmt.Println(info.Kind, info.Holders[0].Metadata)
	}
	fmt.Println(locks.Break(ctx, "lock:import"))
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
		reader, err := locks.TryLock(ctx, "lock:catalog", locker.Shared())
		if err != nil {
			log.Print(err)
			return
		}
		defer reader.Unlock()
		fmt.Println("reading")
	}
	_, err := locks.TryLock(ctx, "lock:catalog")
	fmt.Println("writer:", err)
	// Output:
	// reading
	// reading
	// writer: locker: lock is busy: "lock:catalog"
}

func ExampleWithPermits() {
	locks := locker.New(memory.New())
	defer locks.Close()

	for i := range 3 {
		permit, err := locks.TryLock(context.Background(), "lock:encoder", locker.WithPermits(2))
		fmt.Println(i, err)
		if err == nil {
			defer permit.Unlock()
		}
	}
	// Output:
	// 0 <nil>
	// 1 <nil>
	// 2 locker: lock is busy: "lock:encoder"
}

// A writer goes on reading what it wrote, and other readers may join it.
func ExampleLock_Downgrade() {
	ctx := context.Background()
	locks := locker.New(memory.New())
	defer locks.Close()

	lock, err := locks.Lock(ctx, "lock:catalog")
	if err != nil {
		log.Print(err)
		return
	}
	defer lock.Unlock()
	if err := lock.Downgrade(ctx); err != nil {
		log.Print(err)
		return
	}

	work := func(context.Context) error { return nil }
	fmt.Println("reader:", locks.Do(ctx, "lock:catalog", work, locker.Shared(), locker.WithWait(0)))
	fmt.Println("writer:", locks.Do(ctx, "lock:catalog", work, locker.WithWait(0)))
	// Output:
	// reader: <nil>
	// writer: locker: lock is busy: "lock:catalog"
}

// Jobs share 8 GiB of memory.
func ExampleWithWeight() {
	locks := locker.New(memory.New())
	defer locks.Close()

	for _, gib := range []int{5, 4, 3} {
		lock, err := locks.TryLock(context.Background(), "lock:memory", locker.WithPermits(8), locker.WithWeight(gib))
		fmt.Println(gib, err)
		if err == nil {
			defer lock.Unlock()
		}
	}
	// Output:
	// 5 <nil>
	// 4 locker: lock is busy: "lock:memory"
	// 3 <nil>
}

// A deploy raises a limit from 2 to 5. The old limit applies for as long as an
// old process holds a permit.
func ExampleResizable() {
	locks := locker.New(memory.New())
	defer locks.Close()

	for _, limit := range []int{2, 5, 5} {
		permit, err := locks.TryLock(context.Background(), "lock:encoder", locker.WithPermits(limit), locker.Resizable())
		fmt.Println(limit, err)
		if err == nil {
			defer permit.Unlock()
		}
	}
	// Output:
	// 2 <nil>
	// 5 <nil>
	// 5 locker: lock is busy: "lock:encoder"
}

// The buyers pass the key among themselves without asking the store. Each still
// gets a higher fence than the last.
func ExampleWithLocalHandOff() {
	locks := locker.New(memory.New(), locker.WithLocalHandOff(10*time.Millisecond))
	defer locks.Close()

	var highest int64
	var sold int
	var buyers sync.WaitGroup
	for range 100 {
		buyers.Go(func() {
			err := locks.Do(context.Background(), "lock:stock:42", func(ctx context.Context) error {
				fence, err := locker.Fence(ctx, "lock:stock:42")
				if err != nil {
					return err
				}
				if fence <= highest {
					return errors.New("stale fence")
				}
				highest = fence
				sold++
				return nil
			})
			if err != nil {
				log.Print(err)
			}
		})
	}
	buyers.Wait()
	fmt.Println("sold", sold)
	// Output: sold 100
}

// Policies nest. This one tries again at once, twice, then backs off, and gives
// up after five attempts in all.
func ExampleWithRetry() {
	ctx := context.Background()
	policy := locker.LimitAttempts(5, locker.Spin(2, locker.ExponentialBackoff(time.Millisecond, time.Second)))
	locks := locker.New(memory.New(), locker.WithRetry(policy))
	defer locks.Close()

	held, err := locks.Lock(ctx, "lock:report")
	if err != nil {
		log.Print(err)
		return
	}
	defer held.Unlock()

	_, err = locks.Lock(ctx, "lock:report")
	fmt.Println(err)
	// Output: locker: lock is busy: "lock:report"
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

	_, err := locks.Lock(context.Background(), "lock:report")
	fmt.Println(err)
	store.SetError(nil)
	// Output:
	// failed: 1
	// failed: 2
	// failed: 3
	// locker: store unavailable: connection refused
}

// A retry loop of one's own keeps its place in the queue, and is woken when its
// turn comes, however long its delay.
func ExamplePlace() {
	ctx := context.Background()
	waiting := make(chan struct{})
	announce := sync.OnceFunc(func() { close(waiting) })
	hourly := func(next locker.Locker) locker.Locker {
		return locker.Func(func(ctx context.Context, req locker.Request) (lock *locker.Lock, err error) {
			place := req.KeepPlace()
			defer func() { place.Leave(err) }()
			for {
				if lock, err = next.Acquire(ctx, req); req.NoWait || !errors.Is(err, locker.ErrBusy) {
					return lock, err
				}
				announce()
				if err := place.Wait(ctx, time.Hour, err); err != nil {
					return nil, err
				}
			}
		})
	}
	locks := locker.New(memory.New(), locker.WithoutReentrancy(), locker.WithoutRetry(),
		locker.WithMiddleware(locker.Reentrant(), hourly))
	defer locks.Close()

	first, err := locks.Lock(ctx, "lock:report")
	if err != nil {
		log.Print(err)
		return
	}
	go func() {
		defer first.Unlock()
		<-waiting
	}()
	fmt.Println(locks.Do(ctx, "lock:report", func(context.Context) error { return nil }))
	// Output: <nil>
}

func ExampleWithHook() {
	locks := locker.New(memory.New(), locker.WithHook(func(_ context.Context, e locker.Event) {
		fmt.Println(e.Kind, e.Key, e.Outcome())
	}))
	defer locks.Close()

	if err := locks.Do(context.Background(), "lock:report", func(context.Context) error { return nil }); err != nil {
		log.Print(err)
	}
	// Output:
	// attempt lock:report ok
	// grant lock:report ok
	// release lock:report ok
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

	if err := locks.Do(context.Background(), "lock:report", func(context.Context) error { return nil }); err != nil {
		log.Print(err)
	}
	// Output:
	// level=INFO msg="lock grant" key=lock:report outcome=ok
	// level=INFO msg="lock release" key=lock:report outcome=ok
}
