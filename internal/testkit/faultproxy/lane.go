package faultproxy

import (
	"bufio"
	"io"
	"time"

	"github.com/locker/locker/internal/testkit/alarm"
)

const (
	bufferSize = 32 << 10
	laneFrames = 4096 // in flight in one direction before the sender is slowed
)

// A lane is one direction of a link. Frames are timed from their arrival, not
// from when their turn comes, so their delays overlap.
type lane struct {
	link  *link
	queue chan *frame
	out   *bufio.Writer
	alarm alarm.Alarm
}

func newLane(l *link, to io.Writer) *lane {
	return &lane{link: l, queue: make(chan *frame, laneFrames), out: bufio.NewWriterSize(to, bufferSize)}
}

// run passes each frame to handle when it is due, until the queue is closed.
func (l *lane) run(handle func(*frame, *lane)) {
	defer l.alarm.Close()
	for f := range l.queue {
		due := f.arrived.Add(time.Duration(l.link.proxy.latency.Load()))
		if time.Until(due) > 0 {
			l.flush()
			l.sleepUntil(due)
		}
		handle(f, l)
		if len(l.queue) == 0 {
			l.flush()
		}
	}
}

// sleepUntil leaves the last stretch to the alarm, which is precise but cannot
// be interrupted.
func (l *lane) sleepUntil(due time.Time) {
	const lastStretch = 2 * time.Millisecond
	if d := time.Until(due) - lastStretch; d > 0 {
		select {
		case <-time.After(d):
		case <-l.link.ctx.Done():
			return
		}
	}
	if d := time.Until(due); d > 0 {
		if err := l.alarm.Sleep(d); err != nil {
			l.link.proxy.t.Errorf("faultproxy: %v", err)
		}
	}
}

// Errors in writing are dropped: that side's reader sees the same failure.
func (l *lane) write(f *frame) { _, _ = l.out.Write(f.raw) }
func (l *lane) flush()         { _ = l.out.Flush() }
