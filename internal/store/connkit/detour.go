package connkit

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

const prepareTime = 10 * time.Second

// Sender is the signature of [redisstore.Conn.Send].
type Sender func(context.Context, []redisstore.Command)

// A Detour is a way into a client other than that of a lone command, such as a
// pipeline. It is taken only once it is known to give keys the same names.
//
// Users put hooks and wrappers on their clients, and some of those rewrite
// keys. One that covers lone commands and forgets pipelines would put a lock
// under two names, depending on how many callers share a batch.
type Detour struct {
	Name  string // in the plural, for errors
	Usual Sender // is given one command at a time
	Other Sender

	mismatch atomic.Pointer[string] // nil until it is known, and empty if there is none
}

// Send is [redisstore.Conn.Send]. If the detour leads elsewhere, the commands go
// the usual way, or are refused if they end in WAIT.
func (d *Detour) Send(ctx context.Context, cmds []redisstore.Command) {
	if err := d.compare(ctx, cmds[0].Args[cmds[0].KeyIndex], Waits(cmds)); err != nil {
		Fail(cmds, err)
		return
	}
	switch mismatch := d.mismatch.Load(); {
	case *mismatch == "":
		d.Other(ctx, cmds)
	case Waits(cmds):
		Fail(cmds, fmt.Errorf("%w: WithReplicas needs %s, but %s; make the client's hook or wrapper treat both alike, or use redisstore.WithPrefix in its place",
			backend.ErrRefused, d.Name, *mismatch))
	default:
		var wg sync.WaitGroup
		for i := range cmds {
			wg.Go(func() { d.Usual(ctx, cmds[i:i+1]) })
		}
		wg.Wait()
	}
}

// Trust says that the client has no hook or wrapper, so there is nothing to compare.
func (d *Detour) Trust() { d.mismatch.Store(new(string)) }

// Prepare compares the two ways before the detour is needed. If that fails, Send compares them.
func (d *Detour) Prepare(key string) {
	ctx, cancel := context.WithTimeout(context.Background(), prepareTime)
	defer cancel()
	_ = d.compare(ctx, key, false)
}

// compare asks the server what key is called by each way, unless that is known.
func (d *Detour) compare(ctx context.Context, key string, wait bool) error {
	if d.mismatch.Load() != nil {
		return nil
	}
	echo := redisstore.Command{Args: []string{"EVAL", "return KEYS[1]", "1", key}, KeyIndex: 3}
	usual, other := []redisstore.Command{echo}, []redisstore.Command{echo}
	if wait {
		other = append(other, redisstore.Command{Args: []string{"WAIT", "0", "1"}})
	}
	if d.Usual(ctx, usual); usual[0].Err != nil {
		return usual[0].Err
	}
	if d.Other(ctx, other); other[0].Err != nil {
		return other[0].Err
	}
	mismatch := ""
	if usual[0].Reply != other[0].Reply {
		mismatch = fmt.Sprintf("the client sends the key %.100q as %.100q in %s", usual[0].Reply, other[0].Reply, d.Name)
	}
	d.mismatch.Store(&mismatch)
	return nil
}
