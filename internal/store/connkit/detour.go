package connkit

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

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
	mismatch := d.mismatch.Load()
	if mismatch == nil {
		found, err := d.compare(ctx, cmds)
		if err != nil {
			Fail(cmds, err)
			return
		}
		mismatch = &found
		d.mismatch.Store(mismatch)
	}

	switch {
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

// compare asks the server what the first key is called by each way.
func (d *Detour) compare(ctx context.Context, cmds []redisstore.Command) (mismatch string, err error) {
	echo := redisstore.Command{Args: []string{"EVAL", "return KEYS[1]", "1", cmds[0].Args[cmds[0].KeyIndex]}, KeyIndex: 3}
	usual, other := []redisstore.Command{echo}, []redisstore.Command{echo}
	if Waits(cmds) {
		other = append(other, redisstore.Command{Args: []string{"WAIT", "0", "1"}})
	}
	if d.Usual(ctx, usual); usual[0].Err != nil {
		return "", usual[0].Err
	}
	if d.Other(ctx, other); other[0].Err != nil {
		return "", other[0].Err
	}
	if usual[0].Reply == other[0].Reply {
		return "", nil
	}
	return fmt.Sprintf("the client sends the key %.100q as %.100q in %s", usual[0].Reply, other[0].Reply, d.Name), nil
}
