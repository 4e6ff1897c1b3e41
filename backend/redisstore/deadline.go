package redisstore

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlineSlack is how much longer than it asks a batch may be given.
const deadlineSlack = 100 * time.Millisecond

// sharedDeadline spares each batch a context and a timer of its own.
type sharedDeadline struct{ last atomic.Pointer[expiring] }

type expiring struct {
	ctx    context.Context
	end    time.Time
	cancel context.CancelFunc // never called: others may be using ctx
}

// after returns a context that ends at t, or a little later.
func (d *sharedDeadline) after(t time.Time) context.Context {
	e := d.last.Load()
	if e == nil || e.end.Before(t) || e.end.Sub(t) > deadlineSlack {
		e = &expiring{end: t.Add(deadlineSlack)}
		e.ctx, e.cancel = context.WithDeadline(context.Background(), e.end)
		d.last.Store(e)
	}
	return e.ctx
}
