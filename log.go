package locker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// WithLogger logs the client's events to logger. Without it nothing is logged.
//
// A record's message is "lock " and the [EventKind]. Its attributes are key,
// outcome (see [Event.Outcome]) and wait, and attempt, hold, late, fence,
// metadata and error where they apply. A lock delay adds cause and left.
//
// Losses are errors. Lock delays and other faults of the store or the caller are
// warnings, and so is a renewal that is over a second late. Grants, releases and the
// other results of calls are at the info level, and the steps on the way to them at the
// debug level. A lock that is still being renewed after ten minutes gets one warning,
// "lock held long".
//
// An outage does not flood the log. Warnings and errors have a quota for each pair of
// message and outcome. In ten seconds it allows one record of attempts, delays or
// renewals, 100 of losses, or 10 of any other kind, and beyond that the 1,000th, the
// 10,000th and so on. The rest go to the debug level, and the next record that is allowed
// counts them in the attribute suppressed.
func WithLogger(logger *slog.Logger) Option {
	if logger == nil {
		return WithHook(nil)
	}
	return func(c *config) {
		log := &eventLog{logger: logger, quotas: make(map[logTopic]*logQuota)}
		WithHook(log.observe)(c)
	}
}

const (
	logPeriod      = 10 * time.Second
	logLateRenewal = time.Second
	logLongHold    = 10 * time.Minute
)

// eventLog is the hook of one client's [WithLogger].
type eventLog struct {
	logger    *slog.Logger
	longHolds sync.Map // the logHolds that have had their warning

	mu     sync.Mutex
	quotas map[logTopic]*logQuota
}

type logHold struct {
	call uint64
	key  string
}

// logTopic is what shares a quota, so that a flood of one fault hides no other.
type logTopic struct{ message, outcome string }

func (l *eventLog) observe(ctx context.Context, e Event) {
	if level, room := logLevel(e); l.logger.Enabled(ctx, level) {
		l.write(ctx, level, room, "lock "+e.Kind.String(), e)
	}
	if e.Hold < logLongHold {
		return
	}
	switch hold := (logHold{e.ID, e.Key}); e.Kind {
	case EventRenew:
		if _, warned := l.longHolds.LoadOrStore(hold, nil); !warned {
			l.write(ctx, slog.LevelWarn, 10, "lock held long", e)
		}
	case EventRelease, EventLoss, EventDetach:
		l.longHolds.Delete(hold)
	}
}

// logLevel returns e's level and, for a warning or an error, how many such records its
// quota allows in a logPeriod.
func logLevel(e Event) (level slog.Level, room int) {
	switch e.Kind {
	case EventLoss:
		return slog.LevelError, 100
	case EventDelay:
		return slog.LevelWarn, 1
	case EventAttempt:
		// A call with no deadline never fails, so only its attempts show an outage.
		if errors.Is(e.Err, ErrUnavailable) {
			return slog.LevelWarn, 1
		}
		return slog.LevelDebug, 0
	case EventWait, EventRetry, EventWaitEnd:
		return slog.LevelDebug, 0
	}
	fault := e.Err != nil && !errors.Is(e.Err, ErrBusy) && !errors.Is(e.Err, context.Canceled)
	switch {
	case e.Kind == EventRenew && (fault || e.Late > logLateRenewal):
		return slog.LevelWarn, 1
	case e.Kind == EventRenew && e.Err == nil:
		return slog.LevelDebug, 0
	case fault:
		return slog.LevelWarn, 10
	}
	return slog.LevelInfo, 0
}

func (l *eventLog) write(ctx context.Context, level slog.Level, room int, message string, e Event) {
	suppressed, ok := 0, true
	if level >= slog.LevelWarn {
		suppressed, ok = l.admit(logTopic{message, e.Outcome()}, room)
	}
	if !ok {
		level = slog.LevelDebug
		if !l.logger.Enabled(ctx, level) {
			return
		}
	}
	attrs := logAttrs(e)
	if suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", suppressed))
	}
	l.logger.LogAttrs(ctx, level, message, attrs...)
}

// logQuota counts the records of one topic.
type logQuota struct {
	start      time.Time // of the period
	seen       int       // in the period
	milestone  int       // the next that is admitted beyond the room
	suppressed int       // since the last that was admitted
}

// admit reports whether a record keeps its level, and if so how many before it did not.
// Milestones are admitted beyond the quota, so that the log shows the size of a burst
// even if no record follows it.
func (l *eventLog) admit(topic logTopic, room int) (suppressed int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.quotas[topic]
	if q == nil {
		q = new(logQuota)
		l.quotas[topic] = q
	}
	if now := time.Now(); now.Sub(q.start) >= logPeriod {
		q.start, q.seen, q.milestone = now, 0, 1000
	}
	q.seen++
	if q.seen == q.milestone {
		q.milestone *= 10
	} else if q.seen > room {
		q.suppressed++
		return 0, false
	}
	suppressed, q.suppressed = q.suppressed, 0
	return suppressed, true
}

func logAttrs(e Event) []slog.Attr {
	attrs := append(make([]slog.Attr, 0, 8),
		slog.String("key", e.Key), slog.String("outcome", e.Outcome()), slog.Duration("wait", e.Wait))
	if e.Attempt > 0 {
		attrs = append(attrs, slog.Int("attempt", e.Attempt))
	}
	if e.Kind > EventGrant && e.Kind != EventDelay {
		attrs = append(attrs, slog.Duration("hold", e.Hold))
	}
	if e.Late > 0 {
		attrs = append(attrs, slog.Duration("late", e.Late))
	}
	if e.Fence > 0 {
		attrs = append(attrs, slog.Int64("fence", e.Fence))
	}
	if e.Metadata != "" {
		attrs = append(attrs, slog.String("metadata", e.Metadata))
	}
	if delay, ok := errors.AsType[*DelayError](e.Err); ok {
		attrs = append(attrs, slog.String("cause", string(delay.Cause)), slog.Duration("left", delay.Left))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.String("error", e.Err.Error()))
	}
	return attrs
}
