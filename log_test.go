package locker_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/locker/locker"
)

// logTo replaces the client under test with one that logs, without timestamps.
func (w *world) logTo(out *strings.Builder, level slog.Level) {
	handler := slog.NewTextHandler(out, &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}})
	w.locks = w.client(w.link, everySecond, locker.WithLogger(slog.New(handler)))
}

func TestLogRecords(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var out strings.Builder
		w.logTo(&out, slog.LevelInfo)
		lock := w.hold("k", locker.WithMetadata("job"))
		_, _ = w.locks.Lock(w.ctx, "k", locker.WithWait(time.Second))
		pass(4 * time.Second)
		w.unlock(lock)
		w.link.next(opAcquire, failWith(errPassword))
		_, _ = w.locks.Lock(w.ctx, "two\nlines")
		lifetime(w.hold("k", locker.WithMaxHold(time.Second)))
		pass(0)

		assert.Equal(t, `level=INFO msg="lock grant" key=k outcome=ok wait=0s fence=946684800000000 metadata=job
level=INFO msg="lock fail" key=k outcome=busy wait=1s error="locker: lock is busy: \"k\" is held by \"job\": context deadline exceeded"
level=INFO msg="lock release" key=k outcome=ok wait=0s hold=5s fence=946684800000000 metadata=job
level=WARN msg="lock fail" key="two\nlines" outcome=refused wait=0s error="locker: store refused the request: wrong password"
level=INFO msg="lock grant" key=k outcome=ok wait=0s fence=946684805000000
level=ERROR msg="lock loss" key=k outcome=lost wait=0s hold=1s fence=946684805000000 error="locker: lock lost: \"k\" reached its maximum hold"
`, out.String())
	})
}

func TestLogHasEveryEventAndNeverAToken(t *testing.T) {
	simulateEach(t, stories, func(t *testing.T, w *world, s story) {
		var out strings.Builder
		w.logTo(&out, slog.LevelDebug)
		s.play(w)
		pass(time.Minute)

		assert.Equal(t, len(strings.Fields(s.events)), strings.Count(out.String(), "\n"))
		assert.NotContains(t, out.String(), ticketPrefix)
		for _, token := range w.link.sent() {
			assert.NotContains(t, out.String(), token)
		}
	})
}
