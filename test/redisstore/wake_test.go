package redisstore_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/redistest"
)

// witness tells a test of a waiter's token, and of the wake-ups that reach it.
type witness struct {
	backend.Backend
	tokens chan string
	wakes  chan backend.Wake
}

func (w witness) Acquire(ctx context.Context, req backend.AcquireRequest) (backend.AcquireResult, error) {
	select {
	case w.tokens <- req.Token:
	default:
	}
	return w.Backend.Acquire(ctx, req)
}

func (w witness) Features() backend.Features {
	f := w.Backend.Features()
	listen := f.Listen
	f.Listen = func(ctx context.Context, address string, deliver func(backend.Wake)) {
		listen(ctx, address, func(wake backend.Wake) {
			deliver(wake)
			if wake.Token == "LAST" {
				w.wakes <- wake
			}
		})
	}
	return f
}

func TestStrayMessagesGrantNothing(t *testing.T) {
	for _, adapter := range adapters.All {
		t.Run(adapter.Name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			server := redistest.Start(t)
			store := adapter.Open(t, adapters.Config{Addr: server.Addr})
			held := acquire(t, store, request("job", "ALICE"), backend.Granted)

			w := witness{store, make(chan string, 1), make(chan backend.Wake, 1)}
			locks := locker.New(w)
			defer locks.Close()
			fences := make(chan int64, 1)
			go func() {
				defer close(fences)
				assert.NoError(t, locks.Do(ctx, "job", func(ctx context.Context) error {
					fences <- locker.FromContext(ctx).Fence()
					return nil
				}))
			}()
			token := <-w.tokens
			var channels []string
			require.Eventually(t, func() bool {
				channels = server.Admin.PubSubChannels(ctx, "__locker:wake:*").Val()
				return len(channels) == 1
			}, patience, time.Millisecond)

			messages := []string{
				"", " ", "probe", "\x00\xff\r\n", "*3\r\n$7\r\nmessage\r\n", strings.Repeat("9", 1<<20),
				// The right token, but no claim that could be true.
				token, token + " 1", token + " 0 7", token + " 1000000 7", token + " x 7",
			}
			for attempt := range 20 { // one of them is the waiter's last
				n := " " + strconv.Itoa(attempt+1) + " "
				for _, wrong := range []string{"", "ALICE", token[1:], token + "A", strings.ToLower(token), "*"} {
					messages = append(messages, wrong+n+"7")
				}
				messages = append(messages, token+n+"-7", token+n+"9007199254740992")
			}
			for _, message := range append(messages, token+" 1 0", "LAST 1 0") {
				require.EqualValues(t, 1, server.Do("PUBLISH", channels[0], message).Val(), "subscribers")
			}
			select {
			case <-w.wakes:
			case <-ctx.Done():
				require.Fail(t, "the subscription did not survive")
			}
			assert.Empty(t, fences, "granted while the key is held")

			require.NoError(t, store.Release(ctx, backend.ReleaseRequest{Key: "job", Token: "ALICE"}))
			assert.Greater(t, <-fences, held.Fence, "the waiter has the store's fence, not a message's")
			<-fences
		})
	}
}
