package locker_test

import (
	"context"
	"encoding/base32"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
)

const (
	ticketPrefix = "LOCKER1-"
	goldenToken  = "GOLDENTOKEN234567GOLDENTOK"
)

type golden struct {
	ticket, key string
	mode        backend.Mode
	minHold     time.Duration
}

// Tickets wait in users' job queues across upgrades, so these must always work.
var goldenTickets = map[string]golden{
	"exclusive": {"LOCKER1-GAQDAICHJ5GEIRKOKRHUWRKOGIZTINJWG5DU6TCEIVHFIT2LEBZXI33DNM5DIMQAW6OJQ", "stock:42", backend.Mode{}, 0},
	"permits":   {"LOCKER1-GMQDAICHJ5GEIRKOKRHUWRKOGIZTINJWG5DU6TCEIVHFIT2LEBYG633M4N4EWBA", "pool", backend.Mode{Permits: 3}, 0},
	"shared": {
		"LOCKER1-FUYSAOJQGAYDAICHJ5GEIRKOKRHUWRKOGIZTINJWG5DU6TCEIVHFIT2LEB2HO3ZAO5XXEZDTBL7T2E5YOI",
		"two words\n\xff", backend.Mode{Shared: true}, 90 * time.Second,
	},
}

// seal makes a ticket of a body, as the format prescribes.
func seal(body string) string {
	raw := binary.BigEndian.AppendUint32([]byte(body), crc32.ChecksumIEEE([]byte(body)))
	return ticketPrefix + base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(raw)
}

func TestTicketFormatIsStillRead(t *testing.T) {
	simulateEach(t, goldenTickets, func(t *testing.T, w *world, g golden) {
		grant, err := w.store.Acquire(w.ctx, backend.AcquireRequest{Key: g.key, Token: goldenToken, TTL: time.Hour, Mode: g.mode})
		require.NoError(t, err)
		lock := w.must(w.locks.Resume(w.ctx, g.ticket))
		assert.Equal(t, grant.Fence, lock.Fence())

		mode := func(req *locker.Request) { req.Shared, req.Permits = g.mode.Shared, g.mode.Permits }
		assert.Equal(t, g.mode == backend.Mode{}, w.locks.Do(lock.Context(), g.key, nothing) == nil)
		w.unlock(w.reenter(lock, g.key, mode), lock)
		assert.Equal(t, g.minHold, w.info(g.key).TTL)
	})
}

func TestTicketFormatIsStillWritten(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ticket := w.detach(w.hold("a key", locker.Shared(), locker.WithMinHold(1500*time.Microsecond), locker.WithMetadata("me")))
		assert.Equal(t, seal("-1 2 "+w.link.sent(opAcquire)[0]+" a key"), ticket)

		ticket = w.detach(w.hold("anonymous"))
		assert.Equal(t, seal("0 +0 "+w.link.sent(opAcquire)[1]+" anonymous"), ticket)
	})
}

func TestTicketSurvivesBeingPassedByHand(t *testing.T) {
	simulateEach(t, map[string]func(string) string{
		"line ending": func(s string) string { return " " + s + "\r\n" },
		"wrapped":     func(s string) string { return s[:30] + "\n\t" + s[30:] },
		"lower case":  strings.ToLower,
	}, func(_ *testing.T, w *world, handle func(string) string) {
		w.unlock(w.must(w.locks.Resume(w.ctx, handle(w.detach(w.occupy("k"))))))
	})
}

var damagedBodies = []string{
	"", "0 0 T", "0 0 T ", "0 0  k", "x 0 T k", "-2 0 T k", "2147483648 0 T k", "0 -1 T k", "0 99999999999999 T k",
	"0 0 T:0 k", "0 0 " + strings.Repeat("T", 65) + " k", "0 0 T " + backend.ReservedPrefix + "fence",
}

func TestTicketThatIsDamagedIsInvalidAndNotQuoted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		good := goldenTickets["exclusive"].ticket
		damaged := []string{good + good, "LOCKER2-" + good[len(ticketPrefix):]}
		for i := range len(good) - 1 { // the last letter has bits that carry nothing
			damaged = append(damaged, good[:i], good[:i]+"7"+good[i+1:], good[:i]+"!"+good[i+1:])
		}
		for _, body := range damagedBodies {
			damaged = append(damaged, seal(body))
		}
		for _, ticket := range damaged {
			if ticket != good {
				err := errOf(w.locks.Resume(w.ctx, ticket))
				assertInvalid(t, err, "malformed ticket")
				assert.NotContains(t, err.Error(), good[20:30])
			}
		}
		assert.Empty(t, w.link.sent())
	})
}

// transferCheck fails a transfer that breaks what backends are promised.
type transferCheck struct {
	backend.Backend
	t *testing.T
}

func (c transferCheck) Features() backend.Features {
	f := c.Backend.Features()
	f.Transfer = func(_ context.Context, req backend.TransferRequest) (int64, error) {
		assert.Regexp(c.t, `^[A-Za-z0-9]{1,64}$`, req.From)
		assert.True(c.t, req.Key != "" && len(req.Key) <= 16<<10 && !strings.HasPrefix(req.Key, backend.ReservedPrefix), "key %q", req.Key)
		assert.True(c.t, req.TTL >= defaultTTL && req.TTL < tooLong, "TTL %v", req.TTL)
		return 0, backend.ErrLost
	}
	return f
}

// FuzzTicket tries its input both as a ticket and, to get past the checksum,
// as the body of one.
func FuzzTicket(f *testing.F) {
	for _, g := range goldenTickets {
		f.Add(g.ticket)
	}
	for _, body := range append(damagedBodies, "0 0 T k", "-1 5000 T two words") {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, input string) {
		locks := locker.New(transferCheck{memory.New(), t})
		defer locks.Close()
		for _, ticket := range []string{input, seal(input)} {
			outcome := locker.Event{Err: errOf(locks.Resume(t.Context(), ticket))}.Outcome()
			assert.Contains(t, []string{"invalid", "lost"}, outcome)
		}
	})
}
