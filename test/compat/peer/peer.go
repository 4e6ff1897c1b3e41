// Package peer offers a lock client's calls through net/rpc. It uses only the
// released API, so that it compiles against both the release and today's code.
package peer

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/postgres"
)

// Serve answers calls until conn is closed, and then closes p.
func Serve(conn io.ReadWriteCloser, p *Peer) error {
	server := rpc.NewServer()
	err := server.Register(p)
	if err == nil {
		server.ServeConn(conn)
	}
	return errors.Join(err, p.close())
}

// These stand for the library's errors, which cross the wire only as text.
const (
	ErrBusy    = rpc.ServerError("busy")
	ErrLost    = rpc.ServerError("lost")
	ErrInvalid = rpc.ServerError("invalid")
)

func classify(err error) error {
	switch {
	case errors.Is(err, locker.ErrBusy):
		return ErrBusy
	case errors.Is(err, locker.ErrLost):
		return ErrLost
	case errors.Is(err, locker.ErrInvalid):
		return ErrInvalid
	}
	return err
}

// A Request has the arguments of a call. A field that is zero leaves its option at the
// default, except that a zero Wait means not to wait.
type Request struct {
	Keys               []string
	Any                bool // one of the keys, and not all
	Shared, Resizable  bool
	Permits, Weight    int
	TTL, Wait, MinHold time.Duration
	Metadata           string
	Ticket             string // for Resume
	Gated              bool   // the function of Once waits for Finish
	Value              string // what the function of OnceValue returns
	Fingerprint        string // only for today's code
}

// WithFingerprint stands for locker.WithFingerprint, which the release lacks. The tests set
// it for the peers that run today's code.
var WithFingerprint func(string) locker.LockOption

func (r Request) options() []locker.LockOption {
	opts := []locker.LockOption{locker.WithWait(r.Wait), locker.WithMinHold(r.MinHold), locker.WithMetadata(r.Metadata)}
	if r.Fingerprint != "" {
		opts = append(opts, WithFingerprint(r.Fingerprint))
	}
	if r.Shared {
		opts = append(opts, locker.Shared())
	}
	if r.Permits > 0 {
		opts = append(opts, locker.WithPermits(r.Permits))
	}
	if r.Weight > 0 {
		opts = append(opts, locker.WithWeight(r.Weight))
	}
	if r.Resizable {
		opts = append(opts, locker.Resizable())
	}
	if r.TTL > 0 {
		opts = append(opts, locker.WithTTL(r.TTL), locker.WithoutRenewal())
	}
	return opts
}

// A Grant stands for a lock in the peer's process.
type Grant struct {
	Index int
	Fence int64
	Keys  []string
}

// A Peer is the receiver of the calls.
type Peer struct {
	ctx        context.Context // ends when the peer closes
	cancel     context.CancelFunc
	locks      *locker.Client
	store      backend.Backend
	closeStore func() error
	pool       *pgxpool.Pool // on PostgreSQL
	finish     chan bool
	changes    chan change

	mu      sync.Mutex
	grants  []*locker.Lock
	guarded pgx.Tx
}

func (p *Peer) keep(lock *locker.Lock, err error) (Grant, error) {
	if err != nil {
		return Grant{}, classify(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grants = append(p.grants, lock)
	return Grant{len(p.grants) - 1, lock.Fence(), lock.Keys()}, nil
}

func (p *Peer) lockOf(g Grant) *locker.Lock {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.grants[g.Index]
}

// Lock calls Lock, or LockAll or LockAny for several keys.
func (p *Peer) Lock(r Request, g *Grant) (err error) {
	switch {
	case r.Any:
		*g, err = p.keep(p.locks.LockAny(p.ctx, r.Keys, r.options()...))
	case len(r.Keys) > 1:
		*g, err = p.keep(p.locks.LockAll(p.ctx, r.Keys, r.options()...))
	default:
		*g, err = p.keep(p.locks.Lock(p.ctx, r.Keys[0], r.options()...))
	}
	return err
}

// Resume takes up the request's ticket.
func (p *Peer) Resume(r Request, g *Grant) (err error) {
	*g, err = p.keep(p.locks.Resume(p.ctx, r.Ticket))
	return err
}

// Unlock ends a grant.
func (p *Peer) Unlock(g Grant, _ *bool) error { return classify(p.lockOf(g).Unlock()) }

// Extend makes a grant last for an hour.
func (p *Peer) Extend(g Grant, _ *bool) error {
	return classify(p.lockOf(g).Extend(p.ctx, time.Hour))
}

// Downgrade makes an exclusive grant a shared one.
func (p *Peer) Downgrade(g Grant, _ *bool) error { return classify(p.lockOf(g).Downgrade(p.ctx)) }

// Detach turns a grant into a ticket.
func (p *Peer) Detach(g Grant, ticket *string) (err error) {
	*ticket, err = p.lockOf(g).Detach(p.ctx, time.Hour)
	return classify(err)
}

// Once remembers its work for an hour. Work that failed counts as having run.
func (p *Peer) Once(r Request, ran *bool) (err error) {
	errWork := errors.New("the work failed")
	*ran, err = p.locks.Once(p.ctx, r.Keys[0], time.Hour, func(ctx context.Context) error {
		if !r.Gated {
			return nil
		}
		select {
		case succeed := <-p.finish:
			if succeed {
				return nil
			}
		case <-ctx.Done():
		}
		return errWork
	}, r.options()...)
	if errors.Is(err, errWork) {
		return nil
	}
	return classify(err)
}

// An Answer is what OnceValue returned.
type Answer struct {
	Value string
	Ran   bool
}

// OnceValue remembers the request's value for an hour.
func (p *Peer) OnceValue(r Request, a *Answer) error {
	value, ran, err := p.locks.OnceValue(p.ctx, r.Keys[0], time.Hour, func(context.Context) ([]byte, error) {
		return []byte(r.Value), nil
	}, r.options()...)
	*a = Answer{string(value), ran}
	return classify(err)
}

// Remember writes a record of Once straight to the store. Unlike Once, that replaces a
// record that still stands.
func (p *Peer) Remember(r Request, _ *bool) error {
	const token = "replacer"
	if _, err := p.store.Acquire(p.ctx, backend.AcquireRequest{Key: r.Keys[0], Token: token, TTL: time.Minute}); err != nil {
		return err
	}
	return p.store.Release(p.ctx, backend.ReleaseRequest{Key: r.Keys[0], Token: token, Remember: time.Hour, Value: r.Value})
}

// Forget deletes a record of Once.
func (p *Peer) Forget(key string, _ *bool) error { return classify(p.locks.Forget(p.ctx, key)) }

// Finish lets a gated function of Once return.
func (p *Peer) Finish(succeed bool, _ *bool) error {
	p.finish <- succeed
	return nil
}

// Inspect describes a key.
func (p *Peer) Inspect(key string, info *locker.Info) (err error) {
	*info, err = p.locks.Inspect(p.ctx, key)
	return classify(err)
}

// List returns the held keys that start with prefix.
func (p *Peer) List(prefix string, keys *[]string) error {
	for info, err := range p.locks.List(p.ctx, prefix) {
		if err != nil {
			return classify(err)
		}
		*keys = append(*keys, info.Key)
	}
	return nil
}

type change struct {
	info locker.Info
	err  error
}

// Watch starts to watch a key, for NextChange.
func (p *Peer) Watch(key string, _ *bool) error {
	go func() {
		for info, err := range p.locks.Watch(p.ctx, key) {
			select {
			case p.changes <- change{info, err}:
			case <-p.ctx.Done():
			}
		}
	}()
	return nil
}

// NextChange waits for the next state of the watched key.
func (p *Peer) NextChange(wait time.Duration, info *locker.Info) error {
	select {
	case c := <-p.changes:
		*info = c.info
		return classify(c.err)
	case <-time.After(wait):
		return errors.New("the watch saw no change")
	}
}

// RaiseCounter puts the counter of key a year ahead of the clock, and returns its
// last fence. Only the stored counter can then make later fences larger.
func (p *Peer) RaiseCounter(key string, fence *int64) error {
	const token = "raisesTheCounter"
	res, err := p.store.Acquire(p.ctx, backend.AcquireRequest{
		Key: key, Token: token, TTL: time.Minute, MinFence: time.Now().AddDate(1, 0, 0).UnixMicro(),
	})
	if err != nil {
		return err
	}
	*fence = res.Fence
	return p.store.Release(p.ctx, backend.ReleaseRequest{Key: key, Token: token})
}

// Guard begins a transaction on PostgreSQL, and guards it with a grant.
func (p *Peer) Guard(g Grant, _ *bool) error {
	tx, err := p.pool.Begin(p.ctx)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.guarded = tx
	p.mu.Unlock()
	return classify(p.store.(*postgres.Store).Guard(p.lockOf(g).Context(), tx, g.Keys[0]))
}

// Commit ends the transaction that Guard began.
func (p *Peer) Commit(bool, *bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.guarded.Commit(p.ctx)
}

// Break evicts a key's holders.
func (p *Peer) Break(key string, _ *bool) error {
	return classify(p.locks.Break(p.ctx, key))
}
