package locker

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/process"
)

// Kind is the way in which a key is held.
type Kind = backend.Kind

// The kinds of hold.
const (
	KindFree      = backend.KindFree      // nobody holds the key
	KindExclusive = backend.KindExclusive // one holder
	KindShared    = backend.KindShared    // readers; see Shared
	KindPermits   = backend.KindPermits   // see WithPermits
	KindForeign   = backend.KindForeign   // another library's lock, or somebody's data
)

// Holder describes one holder of a key, with its Fence, its Metadata and the TTL that is
// left of its lease. Weight is set if it has more than one permit. Released means that it
// has unlocked, and the key is kept only for a minimum hold. Claimed means that it is a
// waiter that was handed the key, and has yet to show that it is alive.
//
// In an [Info], the Metadata of a holder that gave none describes its process, such as
// "host=web1 pid=4121 program=api".
type Holder = backend.Holder

// Info describes a key at one moment.
type Info struct {
	// Key is set by [Client.List], [Client.ListRecords] and [Client.Watch].
	Key  string
	Kind Kind
	// Permits is the limit on holders, for KindPermits. If their limits differ,
	// it is the least.
	Permits int
	// Holders are in order of their fences. A foreign key has none.
	Holders []Holder
	// TTL is the time until the last lease lapses. It is negative if the key
	// never expires.
	TTL time.Duration
	// Waiters is the length of the queue. A waiter that has died is counted
	// until its turn comes.
	Waiters int
	// Remembered is the time until the key's record from [Client.Once] expires, or 0 if there
	// is none.
	Remembered time.Duration
}

func newInfo(key string, s backend.State) Info {
	holders := slices.Clone(s.Holders)
	for i := range holders {
		holders[i].Metadata = process.Shown(holders[i].Metadata)
	}
	return Info{Key: key, Kind: s.Kind, Permits: s.Permits, Holders: holders, TTL: s.TTL, Waiters: s.Waiters, Remembered: s.Remembered}
}

// Waiter describes one place in a key's queue.
type Waiter struct {
	// Kind is the hold that it wants: KindExclusive, KindShared or KindPermits.
	Kind Kind
	// Permits is its limit on holders, for KindPermits. Weight is how many of those it
	// wants, if that is more than one.
	Permits, Weight int
	// Metadata is the waiter's own, or else describes its process; see [Holder].
	Metadata string
	// Waited is how long it has had its place.
	Waited time.Duration
}

func newWaiter(w backend.Waiter) Waiter {
	kind := KindExclusive
	if w.Mode.Shared {
		kind = KindShared
	} else if w.Mode.Permits > 0 {
		kind = KindPermits
	}
	return Waiter{Kind: kind, Permits: w.Mode.Permits, Weight: w.Weight, Metadata: process.Shown(w.Metadata), Waited: w.Waited}
}

// Inspect describes key without taking it or waiting for it.
func (c *Client) Inspect(ctx context.Context, key string) (Info, error) {
	s, err := c.inspect(ctx, key, "Inspect", true)
	if err != nil {
		return Info{}, err
	}
	return newInfo("", s), nil
}

// inspect reads the state of key for the method named call. supported says whether the
// backend has what else that method needs.
func (c *Client) inspect(ctx context.Context, key, call string, supported bool) (state backend.State, err error) {
	if err := c.admitKey(key, call, supported && c.features.Inspect != nil); err != nil {
		return state, err
	}
	err = c.operate(ctx, func(ctx context.Context) (err error) {
		state, err = c.features.Inspect(ctx, backend.InspectRequest{Key: key})
		return err
	})
	return state, err
}

// maxWaiters is the most places that a backend describes.
const maxWaiters = 1000

// Waiters describes the first 1,000 places in the queue of key, in order. A waiter that
// has died keeps its place until its turn comes. Calls that share a place, as those of
// [Client.LockAny] and [WithLocalHandOff] do, are one waiter.
func (c *Client) Waiters(ctx context.Context, key string) ([]Waiter, error) {
	if err := c.admitKey(key, "Waiters", c.features.Waiters != nil); err != nil {
		return nil, err
	}
	var places []backend.Waiter
	if err := c.operate(ctx, func(ctx context.Context) (err error) {
		places, err = c.features.Waiters(ctx, backend.WaitersRequest{Key: key, Limit: maxWaiters})
		return err
	}); err != nil {
		return nil, err
	}
	var waiters []Waiter
	for _, w := range places {
		waiters = append(waiters, newWaiter(w))
	}
	return waiters, nil
}

// List yields the keys that start with prefix and are held, each once and in no
// order. It leaves out other programs' keys. The prefix is literal, and may be
// empty. An error is the last element.
//
// List reads a page at a time, so it is no snapshot: it is sure to yield only
// the keys that are held throughout. On Redis its time grows with the database.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Info, error] {
	return c.list(ctx, prefix, "List", c.features.List)
}

// ListRecords is [Client.List] for the keys that have a record from [Client.Once],
// whether or not they are held.
func (c *Client) ListRecords(ctx context.Context, prefix string) iter.Seq2[Info, error] {
	return c.list(ctx, prefix, "ListRecords", c.features.ListRecords)
}

// list yields the keys on each page that read returns. read is nil if the backend does
// not support the method named call.
func (c *Client) list(ctx context.Context, prefix, call string, read func(context.Context, backend.ListRequest) (backend.ListResult, error)) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		err := c.invalid
		if read == nil {
			err = cmp.Or(err, unsupported(call))
		} else if prefix != "" {
			err = cmp.Or(err, validateKey(prefix))
		}
		seen := make(map[string]bool)
		for req := (backend.ListRequest{Prefix: prefix}); err == nil; {
			var page backend.ListResult
			if err = c.operate(ctx, func(ctx context.Context) (err error) {
				page, err = read(ctx, req)
				return err
			}); err != nil {
				break
			}
			for _, s := range page.States {
				if !seen[s.Key] && !yield(newInfo(s.Key, s), nil) {
					return
				}
				seen[s.Key] = true
			}
			req.Cursor = page.Cursor
			if req.Cursor == "" {
				return
			}
		}
		yield(Info{}, err)
	}
}

// admitKey reports why the client cannot make a call about key, if it cannot.
func (c *Client) admitKey(key, call string, supported bool) error {
	if !supported {
		return cmp.Or(c.invalid, unsupported(call))
	}
	return cmp.Or(c.invalid, validateKey(key))
}

// operate sends a request about keys that the client does not hold.
func (c *Client) operate(ctx context.Context, request func(context.Context) error) error {
	if !c.life.Enter(c.life.Accepting) {
		return ErrClosed
	}
	defer c.life.Tasks.Done()
	return c.sender.Send(ctx, request)
}
