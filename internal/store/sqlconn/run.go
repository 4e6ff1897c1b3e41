// Package sqlconn runs a store's statements on connections from an application's [sql.DB].
//
// It sets one connection aside, so that renewals go on when the application has used up the
// rest, and borrows a few more while it is busy. A slow answer costs no connection, and a
// statement that can be repeated gets past one that has gone silent.
package sqlconn

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

const (
	// statementTime is how long a statement may go on after its caller has given up. Ending it
	// closes its connection, so this is longer than any pause of the server that locks survive.
	statementTime = 10 * time.Second
	// rivalTime is how long it may go on after its repeat has been answered.
	rivalTime = time.Second
)

// ErrClosed is the error of a runner that is closed.
var ErrClosed = fmt.Errorf("%w: the store is closed; close its clients first", backend.ErrInvalid)

// ConnectError is the failure to get a connection. Nothing was sent.
type ConnectError struct {
	Err error
	// LoggedIn says that an earlier connection has worked.
	LoggedIn bool
}

func (e *ConnectError) Error() string { return e.Err.Error() }
func (e *ConnectError) Unwrap() error { return e.Err }

// Runner is one store's use of a [sql.DB]. The runners of one DB share their connections.
type Runner struct {
	pool     *pool
	embedded bool
	open     context.Context
	close    context.CancelFunc

	mu       sync.Mutex // keeps an attempt from starting after Close has begun to wait
	attempts sync.WaitGroup
	left     sync.Once
}

// New returns a runner. It takes no connection until it needs one.
func New(db *sql.DB) *Runner {
	r := &Runner{pool: join(db)}
	r.open, r.close = context.WithCancel(context.Background())
	return r
}

// NewEmbedded is [New] for a database that runs in this process. Its connections cannot go
// silent, so the runner never closes one. That would erase a database that is in memory.
// Its statements must return when their context ends.
func NewEmbedded(db *sql.DB) *Runner {
	r := New(db)
	r.embedded = true
	return r
}

// Close ends the runner's statements. The last runner of a DB gives its connections back.
func (r *Runner) Close() {
	r.mu.Lock()
	r.close()
	r.mu.Unlock()
	r.attempts.Wait()
	r.left.Do(r.pool.leave)
}

// Statement is work on one connection, for which it has the given context. If that has ended
// by the time it returns, it has failed, whatever it says.
type Statement[T any] func(context.Context, *Conn) (T, error)

// Run runs a statement once. It returns when ctx ends, and the statement may then go on for a
// while. If there was no connection for it, the error is a [*ConnectError].
func Run[T any](ctx context.Context, r *Runner, statement Statement[T]) (T, error) {
	return run(ctx, r, statement, false)
}

// Repeat is [Run] for a statement that may run twice at once. If its answer is overdue while
// another connection works, it also runs there, and the first answer counts.
func Repeat[T any](ctx context.Context, r *Runner, statement Statement[T]) (T, error) {
	return run(ctx, r, statement, true)
}

type answer[T any] struct {
	value T
	err   error
}

func run[T any](ctx context.Context, r *Runner, statement Statement[T], repeatable bool) (zero T, _ error) {
	if r.open.Err() != nil {
		return zero, ErrClosed
	}
	overdue := time.NewTimer(rpc.Patience(time.Time{}))
	defer overdue.Stop()
	if r.embedded {
		overdue.Stop()
	}
	answers := make(chan answer[T], 2)
	var ends []context.CancelFunc // of the attempts so far
	var sent time.Time            // the first one

	w := r.pool.wait(time.Time{})
	defer func() { r.pool.stopWaiting(w) }()
	for {
		select {
		case got := <-w.result():
			w = nil
			if got.err != nil {
				return zero, got.err
			}
			sent, ends = time.Now(), append(ends, attempt(ctx, r, got.value, statement, answers))
		case a := <-answers:
			if len(ends) > 1 {
				time.AfterFunc(rivalTime, ends[0])
				time.AfterFunc(rivalTime, ends[1])
			}
			return a.value, a.err
		case <-overdue.C:
			if w == nil && repeatable && len(ends) == 1 {
				w = r.pool.wait(sent)
			}
			if w != nil {
				r.pool.probe()
			}
			overdue.Reset(rpc.Patience(time.Time{}))
		case <-ctx.Done():
			if len(ends) == 0 {
				return zero, &ConnectError{Err: r.pool.noneFree(ctx.Err())}
			}
			return zero, ctx.Err()
		case <-r.open.Done():
			return zero, ErrClosed
		}
	}
}

// attempt starts a statement on c, and returns the function that ends it.
func attempt[T any](caller context.Context, r *Runner, c *Conn, statement Statement[T], answers chan<- answer[T]) context.CancelFunc {
	// A statement gets at least statementTime. On the DB's only connection it keeps its caller's
	// deadline, since no other connection could get past it.
	deadline, _ := caller.Deadline()
	if least := time.Now().Add(statementTime); deadline.IsZero() || deadline.Before(least) && r.pool.canKeep() {
		deadline = least
	}
	ctx, end := context.WithDeadline(r.open, deadline)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open.Err() != nil {
		r.pool.put(c)
		return end
	}
	r.attempts.Go(func() {
		defer end()
		if r.embedded {
			value, err := statement(ctx, c)
			r.pool.put(c)
			answers <- answer[T]{value, err}
			return
		}
		a, inTime := bounded(ctx, func() answer[T] {
			value, err := statement(ctx, c)
			return answer[T]{value, err}
		}, func(answer[T]) { c.drop() })
		ended := ctx.Err()
		if ended != nil {
			// A driver may cancel the statement and read on. A commit that was waiting for
			// a standby then seems to succeed, though nothing has confirmed it.
			a = answer[T]{err: ended}
		}
		if a.err == nil {
			r.pool.put(c) // first, so that the caller's next statement finds it
		}
		if r.open.Err() == nil {
			answers <- a
		}
		switch {
		case a.err == nil:
		case !inTime:
			r.pool.lose()
		case c.discarded || ended != nil: // a cancel on its way would hit the next statement
			c.drop()
			r.pool.lose()
		case c.answers(ctx):
			r.pool.put(c)
		default:
			r.pool.lose()
		}
	})
	return end
}
