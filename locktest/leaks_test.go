package locktest_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/locktest"
)

type script func(context.Context, *locktest.Store, *locker.Client)

func (run script) failures(t *testing.T) []string {
	return failuresOf(t, func(ctx context.Context, s *locktest.Store) { run(ctx, s, s.Client()) })
}

func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line+1)
}

func TestLeaksAreNamedWithTheirLinesInRealTime(t *testing.T) {
	t.Parallel()
	var want []string
	failures := failuresOf(t, func(ctx context.Context, store *locktest.Store) {
		store.SetGrace(10 * time.Millisecond)
		passOn := func(next locker.Locker) locker.Locker {
			return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) { return next.Acquire(ctx, req) })
		}
		locks := store.Client(locker.WithOperationTimeout(200*time.Millisecond), locker.WithMiddleware(passOn))
		want = append(want, `locktest: leaked the lock on "z", taken at `+nextLine()+"; it was lost, and still needs its Unlock")
		must(locks.Lock(ctx, "z"))
		store.Lose("z")
		want = append(want, `locktest: leaked the lock on "a", "b", taken at `+nextLine()+"; unlock it before the test ends")
		must(locks.LockAll(ctx, []string{"b", "a"}))
	})
	assert.Equal(t, want, failures)
}

func TestLeaksFailTheTest(t *testing.T) {
	for name, run := range map[string]script{
		"held": func(ctx context.Context, _ *locktest.Store, c *locker.Client) { must(c.Lock(ctx, "k")) },
		"lapsed": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k", locker.WithoutRenewal()))
			time.Sleep(time.Minute)
		},
		"client closed": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k"))
			c.Close()
		},
		"cut off": func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k"))
			s.CutOff(c)
		},
		"lost silently": func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k"))
			s.LoseSilently("k")
		},
		"another client crashed": func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k"))
			s.Crash(s.Client())
		},
		"nested": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			outer := must(c.Lock(ctx, "k"))
			must(c.Lock(outer.Context(), "k"))
			outer.Unlock()
		},
		"under a lost lock": func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			outer := must(c.Lock(ctx, "outer"))
			must(c.Lock(outer.Context(), "k"))
			s.Lose("outer")
			outer.Unlock()
		},
		"resumed": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			must(c.Resume(ctx, must(must(c.Lock(ctx, "k")).Detach(ctx, time.Hour))))
		},
		"worker that only Close stops": func(_ context.Context, _ *locktest.Store, c *locker.Client) {
			go func() {
				_ = c.Do(context.Background(), "k", func(ctx context.Context) error { <-ctx.Done(); return nil })
			}()
		},
		"taken by middleware": func(ctx context.Context, s *locktest.Store, _ *locker.Client) {
			must(s.Client(locker.WithMiddleware(func(next locker.Locker) locker.Locker {
				return locker.Func(func(ctx context.Context, req locker.Request) (*locker.Lock, error) {
					extra := req
					extra.Keys = []string{"k"}
					must(next.Acquire(ctx, extra))
					return next.Acquire(ctx, req)
				})
			})).Lock(ctx, "other")).Unlock()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				failures := run.failures(t)
				require.Len(t, failures, 1)
				assert.Regexp(t, `leaked the lock on "k", taken at .*leaks_test.go:\d+;`, failures[0])
			})
		})
	}
}

func TestNoFalseAlarms(t *testing.T) {
	// slowly unlocks some time after the test's context has ended.
	slowly := func(ctx context.Context, lock *locker.Lock) {
		<-ctx.Done()
		time.Sleep(20 * time.Millisecond)
		lock.Unlock()
	}
	for name, run := range map[string]script{
		"minimum hold": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k", locker.WithMinHold(time.Hour))).Unlock()
		},
		"record of Once": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			must(c.Once(ctx, "k", time.Hour, func(context.Context) error { return nil }))
		},
		"ticket": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			must(must(c.Lock(ctx, "k")).Detach(ctx, time.Hour))
		},
		"crashed": func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k"))
			s.CutOff(c)
			s.Crash(c)
		},
		"release under way": func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			lock := must(c.Lock(ctx, "k"))
			s.CutOff(c)
			lock.Unlock()
		},
		"unlocked when the context ends": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			go slowly(ctx, must(c.Lock(ctx, "k")))
		},
		"lost, and unlocked when the context ends": func(ctx context.Context, s *locktest.Store, c *locker.Client) {
			go slowly(ctx, must(c.Lock(ctx, "k")))
			s.Lose("k")
		},
		"unlocked because the test closed the client": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			lock := must(c.Lock(ctx, "k"))
			go slowly(lock.Context(), lock)
			c.Close()
		},
		"a waiter": func(ctx context.Context, _ *locktest.Store, c *locker.Client) {
			must(c.Lock(ctx, "k", locker.WithMinHold(time.Hour))).Unlock()
			go func() { _, _ = c.Lock(context.Background(), "k") }()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assert.Empty(t, run.failures(t))
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				assert.Empty(t, run.failures(t))
				assert.Less(t, time.Since(began), time.Second)
			})
		})
	}
}

func TestUnlockedLocksAreNotKept(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client()
		for range 100 {
			must(locks.Lock(t.Context(), "k")).Unlock()
		}
		synctest.Wait()
		assert.Zero(t, store.Tracked())
	})
}
