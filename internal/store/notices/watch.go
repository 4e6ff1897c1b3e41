package notices

import (
	"context"
	"time"
)

const (
	// MarkLife is how long a store must publish a key's changes after it was marked.
	MarkLife  = 30 * time.Second
	markAgain = MarkLife / 3
	markRetry = time.Second
)

// Watch calls changed for each message on a key's channel until ctx ends, and whenever
// a change may have been missed. The rules of [Hub.Listen] apply to changed.
//
// A store publishes only the changes of keys that are marked as watched. Watch calls
// mark to keep that mark up, for as long as it hears the channel.
func (h *Hub) Watch(ctx context.Context, channel string, mark func(context.Context) error, changed func()) {
	interrupted := make(chan struct{}, 1)
	defer h.join(channel, &listener{
		hearing: func(bool) {
			select {
			case interrupted <- struct{}{}:
			default:
			}
		},
		message: func(string) { changed() },
	})()

	var due <-chan time.Time
	for missed := true; ; {
		select {
		case <-ctx.Done():
			return
		case <-interrupted:
			missed = true
		case <-due:
		}
		if !h.Hears(channel) {
			continue
		}
		marking, cancel := context.WithTimeout(ctx, markAgain)
		err := mark(marking)
		cancel()
		if err != nil {
			missed, due = true, time.After(markRetry)
			continue
		}
		if missed {
			changed()
		}
		missed, due = false, time.After(markAgain)
	}
}
