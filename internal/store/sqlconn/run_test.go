package sqlconn_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/store/sqlconn"
)

// server is a fake driver. Like lib/pq, it takes no notice of a context while it waits.
type server struct {
	over chan struct{} // closed when the test ends

	mu       sync.Mutex
	made     int // connections, which are numbered from 1
	closed   int
	silentTo int   // connections up to this one never answer
	refusal  error // of new connections
}

func (s *server) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *server) Driver() driver.Driver { return nil }

func (s *server) Connect(context.Context) (driver.Conn, error) {
	s.mu.Lock()
	if s.refusal != nil {
		defer s.mu.Unlock()
		return nil, s.refusal
	}
	s.made++
	c := &conn{server: s, number: s.made}
	s.mu.Unlock()
	return c, c.Ping(context.Background())
}

type conn struct {
	driver.Conn
	server *server
	number int
}

func (c *conn) Ping(context.Context) error {
	var silent bool
	c.server.set(func() { silent = c.number <= c.server.silentTo })
	if silent {
		<-c.server.over
		return driver.ErrBadConn
	}
	return nil
}

func (c *conn) Close() error {
	c.server.set(func() { c.server.closed++ })
	return nil
}

// number is a statement that makes a round trip, and says on which connection.
func number(ctx context.Context, c *sqlconn.Conn) (n int, err error) {
	err = c.Raw(func(raw any) error {
		n = raw.(*conn).number
		return raw.(*conn).Ping(ctx)
	})
	return n, err
}

// rig is a runner on a fake server, in fake time.
type rig struct {
	*testing.T
	server *server
	db     *sql.DB
	runner *sqlconn.Runner
}

func withRig(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{over: make(chan struct{})}
		db := sql.OpenDB(s)
		r := rig{t, s, db, sqlconn.New(db)}
		t.Cleanup(func() {
			r.runner.Close()
			close(s.over)
			synctest.Wait()
			assert.Zero(t, db.Stats().InUse, "connections that were not given back")
			require.NoError(t, db.Close())
		})
		test(r)
	})
}

func (r rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	r.Cleanup(cancel)
	return ctx
}

// run returns the number of the connection that a statement gets.
func (r rig) run() int {
	r.Helper()
	n, err := sqlconn.Run(r.within(time.Minute), r.runner, number)
	require.NoError(r, err)
	return n
}

func TestOneConnectionIsSetAsideUnlessItIsTheOnlyOne(t *testing.T) {
	withRig(t, func(r rig) {
		other := sqlconn.New(r.db)
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				_, err := sqlconn.Run(r.Context(), other, func(context.Context, *sqlconn.Conn) (int, error) {
					time.Sleep(time.Millisecond)
					return 0, nil
				})
				assert.NoError(r, err)
			})
		}
		all.Wait()
		assert.Equal(r, 4, r.db.Stats().InUse)
		other.Close()
		time.Sleep(time.Minute)
		assert.Equal(r, 1, r.db.Stats().InUse)

		r.db.SetMaxOpenConns(1)
		r.run()
		assert.Zero(r, r.db.Stats().InUse)
	})
}

func TestSlowAnswerCostsNoConnection(t *testing.T) {
	withRig(t, func(r rig) {
		_, err := sqlconn.Run(r.within(time.Second), r.runner, func(context.Context, *sqlconn.Conn) (int, error) {
			time.Sleep(5 * time.Second)
			return 0, nil
		})
		require.ErrorIs(r, err, context.DeadlineExceeded)
		time.Sleep(time.Minute)
		assert.Equal(r, 1, r.run())
	})
}

func TestAnswerAfterTheStatementWasEndedIsAFailure(t *testing.T) {
	withRig(t, func(r rig) {
		_, err := sqlconn.Run(r.Context(), r.runner, func(ctx context.Context, _ *sqlconn.Conn) (int, error) {
			<-ctx.Done()
			return 0, nil
		})
		require.ErrorIs(r, err, context.DeadlineExceeded)
		synctest.Wait()
		assert.Equal(r, 2, r.run())
	})
}

func TestRepeatGetsPastSilentConnectionsAgainAndAgain(t *testing.T) {
	withRig(t, func(r rig) {
		for range 20 { // more than a pool would borrow
			r.run()
			require.NoError(r, r.db.PingContext(r.Context())) // which leaves the application one that is idle
			r.server.set(func() { r.server.silentTo = r.server.made })

			_, err := sqlconn.Repeat(r.within(3*time.Second), r.runner, number)
			require.NoError(r, err)
			time.Sleep(time.Minute)
		}
	})
}

func TestLoginThatHangsIsWrittenOff(t *testing.T) {
	withRig(t, func(r rig) {
		r.server.set(func() { r.server.silentTo = 8 })
		assert.Greater(r, r.run(), 8)
	})
}

func TestCloseWaitsForNoSilentConnection(t *testing.T) {
	withRig(t, func(r rig) {
		r.run()
		r.server.set(func() { r.server.silentTo = 100 })
		failed := make(chan error)
		go func() {
			_, err := sqlconn.Repeat(r.Context(), r.runner, number)
			failed <- err
		}()
		time.Sleep(2 * time.Second)
		start := time.Now()

		r.runner.Close()

		assert.Less(r, time.Since(start), time.Second)
		require.ErrorIs(r, <-failed, sqlconn.ErrClosed)
	})
}

func TestOnlyADiscardedConnectionIsLostToAFailure(t *testing.T) {
	withRig(t, func(r rig) {
		failure, refusal := errors.New("failure"), errors.New("refusal")
		fail := func(discard bool) {
			_, err := sqlconn.Run(r.Context(), r.runner, func(_ context.Context, c *sqlconn.Conn) (int, error) {
				if discard {
					c.Discard()
				}
				return 0, failure
			})
			require.ErrorIs(r, err, failure)
			synctest.Wait()
		}
		fail(false)
		assert.Equal(r, 1, r.run())
		fail(true)
		r.server.set(func() {
			assert.Equal(r, 1, r.server.closed)
			r.server.refusal = refusal
		})

		_, err := sqlconn.Run(r.Context(), r.runner, number)
		assert.Equal(r, &sqlconn.ConnectError{Err: refusal, LoggedIn: true}, err)
	})
}
