package locker

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/locker/locker/backend"
)

// failedRecheck is how soon a waiter tries again to keep its place, after a
// request that did not.
const failedRecheck = 250 * time.Millisecond

var errLateGrant = errors.New("the grant arrived too late to be of use")

// bid is one token's pursuit of one key. It lasts until the key is granted or
// the bid is withdrawn.
type bid struct {
	key   string
	token string // empty between bids

	requests int64     // how many were sent
	sent     time.Time // when the last one was
	doubt    bool      // one of them may have run, or may yet run, unseen

	listed  bool // mail is in the client's inbox
	mail    mailSlot
	queued  bool      // the token has a place in the queue
	recheck time.Time // when to keep it up
}

// pursue returns a lease on key, from a wake-up if one has brought it, or else
// by asking the store.
func (b *bid) pursue(ctx context.Context, c *call, key string) (*lease, error) {
	client, req := c.client, &c.req
	if b.token == "" {
		b.key, b.token = key, rand.Text()
		if b.listed = c.patient && client.features.Listen != nil && req.ticket == nil; b.listed {
			client.inbox.open(b.token, &b.mail)
		}
	} else if b.listed {
		if w := client.inbox.collect(&b.mail); b.canUse(w, req) {
			return b.won(c, w.Fence, w.Claim), nil
		}
	}

	var res backend.AcquireResult
	var abandoned error
	err := client.send(ctx, func(op context.Context) (err error) {
		res, err = b.ask(op, c)
		if err == nil && res.Outcome == backend.Granted && time.Since(b.sent) >= validFor(req.TTL) {
			err = errLateGrant // asking again extends it, if it still stands
		}
		b.doubt = b.doubt || inDoubt(err) || res.Abandon
		if res.Abandon && inDoubt(err) {
			abandoned = client.failed(ctx, op, err)
			return nil // this token must not be sent again
		}
		return err
	})
	if res.Abandon {
		r, _ := b.withdraw(c)
		client.cleanUpNow(r)
	}

	switch {
	case abandoned != nil:
		return nil, abandoned
	case err != nil:
		b.recheck = time.Now().Add(failedRecheck)
		return nil, err
	case res.Outcome == backend.Granted:
		return b.won(c, res.Fence, req.TTL), nil
	case res.Outcome == backend.Done:
		b.queued = false
		return nil, errDone
	}
	if b.listed && res.Recheck > 0 {
		b.queued, b.recheck = true, b.sent.Add(res.Recheck)
		client.listen()
	} else {
		b.recheck = time.Now().Add(failedRecheck)
	}
	return nil, &BusyError{Key: key, Holder: res.Holder}
}

// ask sends one request.
func (b *bid) ask(ctx context.Context, c *call) (backend.AcquireResult, error) {
	b.requests++
	b.sent = time.Now()
	req := &c.req
	ttl := max(req.TTL, req.minHold())
	if req.ticket != nil {
		fence, err := c.client.features.Transfer(ctx, backend.TransferRequest{
			Key: b.key, From: req.ticket.token, To: b.token, TTL: ttl, Metadata: req.Metadata,
		})
		if errors.Is(err, ErrLost) {
			err = lost(b.key, "is no longer held by this ticket, which was used or has lapsed")
		}
		return backend.AcquireResult{Outcome: backend.Granted, Fence: fence}, err
	}
	var place backend.Place
	if b.listed {
		place = backend.Place{Address: c.client.inbox.address, Attempt: b.requests}
	}
	return c.client.backend.Acquire(ctx, backend.AcquireRequest{
		Key: b.key, Token: b.token, TTL: ttl, Mode: req.mode(), Metadata: req.Metadata, Once: req.once, Place: place,
	})
}

// canUse reports whether the claim in a wake-up can be held without asking the
// store. It must follow the last request, since only that one's time of
// sending is known, and leave time for the renewal that makes the lease whole.
// Calls that cannot count on that renewal ask first, and so does Once, whose
// record must be checked with the grant.
func (b *bid) canUse(w backend.Wake, req *Request) bool {
	return w.Claim > 0 && w.Attempt == b.requests && time.Since(b.sent) < w.Claim/2 &&
		!req.NoRenewal && req.MinHold == 0 && !req.once
}

// won ends the bid with a lease that lasts for length from the last request.
func (b *bid) won(c *call, fence int64, length time.Duration) *lease {
	l := newLease(c, b, fence, length)
	b.reset(c)
	return l
}

// withdraw ends the bid, and returns the release that the store is owed, if any.
func (b *bid) withdraw(c *call) (release, bool) {
	r := release{key: b.key, token: b.token, tombstone: b.doubt, lease: max(c.req.TTL, c.req.minHold())}
	owed := b.queued || b.doubt
	b.reset(c)
	return r, owed
}

func (b *bid) reset(c *call) {
	if b.listed {
		c.client.inbox.close(b.token)
	}
	*b = bid{}
}
