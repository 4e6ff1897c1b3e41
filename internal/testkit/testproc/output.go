package testproc

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

// output keeps all that a process writes to one stream, and serves it by line.
type output struct {
	grew chan struct{}

	mu   sync.Mutex
	text strings.Builder
	read int // how much of text has been served
}

func newOutput() *output { return &output{grew: make(chan struct{}, 1)} }

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.grew <- struct{}{}:
	default:
	}
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// tail returns the last n lines.
func (o *output) tail(n int) string {
	lines := strings.SplitAfter(o.String(), "\n")
	return strings.Join(lines[max(0, len(lines)-n-1):], "")
}

// next waits for an unread line. Nothing is written once ended is closed.
func (o *output) next(timeout time.Duration, ended <-chan struct{}) (string, error) {
	expired := time.After(timeout)
	for last := false; ; {
		if line, ok := o.take(); ok {
			return line, nil
		}
		if last {
			return "", io.EOF
		}
		select {
		case <-o.grew:
		case <-ended:
			last = true
		case <-expired:
			return "", fmt.Errorf("no line within %v: %w", timeout, os.ErrDeadlineExceeded)
		}
	}
}

func (o *output) take() (string, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	line, _, ok := strings.Cut(o.text.String()[o.read:], "\n")
	if ok {
		o.read += len(line) + 1
	}
	return strings.TrimSuffix(line, "\r"), ok
}
