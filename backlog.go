package locker

import (
	"sync"
	"time"
)

// maxRenewers is more than it takes to keep a store busy.
const maxRenewers = 1024

// backlog bounds the goroutines that renew. Locks that were taken together fall
// due together, and a goroutine for each would slow the process down just when
// it is behind.
type backlog struct {
	mu       sync.Mutex
	renewers int
	waiting  []*lease
}

// renew renews l, which lasts for left, and then those that wait. If enough
// goroutines are at that work, it leaves l to them, unless this is its last try
// with time for a whole exchange.
func (b *backlog) renew(l *lease, left time.Duration) {
	if left < l.client.timeout+maxRenewalPause {
		l.renew()
	} else if b.admit(l) {
		for ; l != nil; l = b.next() {
			l.renew()
		}
	}
}

// admit makes the caller a renewer, or else has l wait.
func (b *backlog) admit(l *lease) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.renewers < maxRenewers {
		b.renewers++
		return true
	}
	if !l.waiting {
		l.waiting = true
		b.waiting = append(b.waiting, l)
	}
	return false
}

// next returns nil if no lease waits, and the caller is then no longer a renewer.
func (b *backlog) next() *lease {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 {
		b.renewers--
		b.waiting = nil
		return nil
	}
	l := b.waiting[0]
	b.waiting[0], b.waiting = nil, b.waiting[1:]
	l.waiting = false
	return l
}
