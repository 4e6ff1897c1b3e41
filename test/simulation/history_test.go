package simulation

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker/backend"
)

// history is what happened in a run. The checks read it once the run is over.
type history struct {
	*plan
	start time.Time

	mu       sync.Mutex
	calls    []*call
	messages []message
	requests [][]time.Duration // when each was sent, by client
	sent     int               // all of those
	progress time.Duration     // when a call last began or ended

	early []*violation // workers that returned before their time

	finished time.Duration   // when the last call had ended
	settled  time.Duration   // when the store should have been empty
	left     []backend.State // what it had then
}

// call is one call of a job. Only its own goroutine writes to it.
type call struct {
	*job
	id      int              // of the job
	wait    span             // until the call returned, or ran the function of Once
	held    span             // until the lock's context ended
	fences  map[string]int64 // of the keys that it got
	err     error            // of the wait
	loss    error            // from the lock's context, or from Unlock
	value   []byte           // from OnceValue or Result
	yielded bool             // it was told that its lock was wanted
	stuck   bool             // it still waited when the run was called off
}

// result is what the function of OnceValue returns.
func (c *call) result() []byte { return fmt.Append(nil, c.id) }

func (c *call) String() string {
	keys := fmt.Sprint(c.keys)
	if len(c.keys) > 4 {
		keys = fmt.Sprintf("[%d keys]", len(c.keys))
	}
	if c.mode.Shared {
		keys += " shared"
	} else if c.mode.Permits > 0 {
		keys += fmt.Sprintf(" %d/%d", max(c.weight, 1), c.mode.Permits)
	}
	return fmt.Sprintf("caller %d (client %d, %s%s at %s)", c.id, c.client, c.method, keys, stamp(c.wait.from))
}

// message is a request that a node ran, or a wake-up that it sent.
type message struct {
	at           time.Duration
	client, node int
	key          string
	req, res     any
	err          error
	lost         bool // on its way to the client
}

func (h *history) now() time.Duration { return time.Since(h.start) }

func (h *history) sleepUntil(t time.Duration) { time.Sleep(t - h.now()) }

// sleep reports whether ctx lasted for d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func (h *history) record(m message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	m.at = h.now()
	h.messages = append(h.messages, m)
}

func (h *history) countRequest(client int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests[client] = append(h.requests[client], h.now())
	h.sent++
}

// inspect returns the state of each key that has holders or waiters.
func (h *history) inspect(store backend.Backend) (states []backend.State) {
	for _, key := range h.keys() {
		state, err := store.Features().Inspect(context.Background(), backend.InspectRequest{Key: key})
		if state.Key = key; err != nil || len(state.Holders) > 0 || state.Waiters > 0 {
			states = append(states, state)
		}
	}
	return states
}

// holders returns the calls that got a key, in the order in which they did.
func (h *history) holders(key string) []*call {
	calls := slices.DeleteFunc(slices.Clone(h.calls), func(c *call) bool { return c.fences[key] == 0 })
	slices.SortFunc(calls, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.held.from, b.held.from), cmp.Compare(a.held.to, b.held.to))
	})
	return calls
}

var (
	zeroField  = regexp.MustCompile(`\b\w+:(0|0s|false|<nil>|\[\]|\{\})?( |(\}))`)
	randomName = regexp.MustCompile(`\b([A-Z2-7]{4})[A-Z2-7]{22,23}\b`)
)

// excerpt returns the last n events up to a time. A key, unless it is empty, leaves out
// the events of other keys.
func (h *history) excerpt(key string, until time.Duration, n int) string {
	type event struct {
		at   time.Duration
		text string
	}
	var events []event
	for _, c := range h.calls {
		if key != "" && !slices.Contains(c.keys, key) {
			continue
		}
		events = append(events, event{c.wait.from, fmt.Sprint(c, " begins")})
		if c.fences == nil {
			events = append(events, event{c.wait.to, fmt.Sprint(c, " returns ", c.err)})
		} else {
			events = append(events, event{c.held.from, fmt.Sprint(c, " holds ", c.fences)}, event{c.held.to, fmt.Sprint(c, " stops; loss: ", c.loss)})
		}
	}
	messages := slices.DeleteFunc(slices.Clone(h.messages), func(m message) bool { return m.at > until || key != "" && m.key != "" && m.key != key })
	for _, m := range messages[max(len(messages)-n, 0):] {
		text := fmt.Sprintf("  client %d node %d %T%+v", m.client, m.node, m.req, m.req)
		if m.res != nil {
			text += fmt.Sprintf(" -> %+v %v", m.res, m.err)
		}
		if m.lost {
			text += " (lost)"
		}
		events = append(events, event{m.at, randomName.ReplaceAllString(zeroField.ReplaceAllString(zeroField.ReplaceAllString(text, "$3"), "$3"), "$1")})
	}
	events = slices.DeleteFunc(events, func(e event) bool { return e.at > until })
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	var b strings.Builder
	for _, e := range events[max(len(events)-n, 0):] {
		fmt.Fprintf(&b, "  %s %s\n", stamp(e.at), e.text)
	}
	return b.String()
}
