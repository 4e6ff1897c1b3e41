package redisstore_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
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
				token, token + " 1", token + " 1 7", token + " 0 7 0", token + " 1000000 7 0", token + " x 7 0",
			}
			for attempt := range 20 { // one of them is the waiter's last
				n := " " + strconv.Itoa(attempt+1) + " "
				for _, wrong := range []string{"", "ALICE", token[1:], token + "A", strings.ToLower(token), "*"} {
					messages = append(messages, wrong+n+"7 0")
				}
				messages = append(messages, token+n+"-7 0", token+n+"9007199254740992 0")
			}
			for _, message := range append(messages, token+" 1 0 0", "LAST 1 0 0") {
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

func TestAChangeIsSentOnlyToItsOwnWatchers(t *testing.T) {
	t.Parallel()
	const others, cycles = 300, 10
	server := redistest.Start(t)
	// Each store stands for a client, and counts the messages that Redis sends it.
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer rdb.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var watching, marked sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watch := func(key string, messages *atomic.Int32) {
		store := redisstore.New(counter{&spy{rdb: rdb}, messages}, redisstore.WithLockDelay(0))
		marked.Add(1)
		watching.Go(func() {
			done := sync.OnceFunc(marked.Done)
			defer done()
			store.Features().Watch(ctx, key, done)
		})
	}
	var own, rest atomic.Int32
	watch("job", &own)
	for i := range others {
		watch("other"+strconv.Itoa(i), &rest)
	}
	marked.Wait()

	store := adapters.GoRedis.Open(t, adapters.Config{Addr: server.Addr})
	for range cycles {
		acquire(t, store, request("job", "ALICE"), backend.Granted)
		require.NoError(t, store.Release(ctx, backend.ReleaseRequest{Key: "job", Token: "ALICE"}))
	}
	// A connection's messages keep their order, so any stray comes before its own.
	for i := range others {
		acquire(t, store, request("other"+strconv.Itoa(i), "ALICE"), backend.Granted)
	}
	require.Eventually(t, func() bool { return own.Load() >= 2*cycles && rest.Load() >= others }, patience, time.Millisecond)
	assert.EqualValues(t, 2*cycles, own.Load())
	assert.EqualValues(t, others, rest.Load(), "one each, for the grant of its own key")
}

// counter is a Conn that counts the messages on its subscriptions.
type counter struct {
	*spy
	messages *atomic.Int32
}

func (c counter) Subscribe(ctx context.Context, channel string, ready func(), message func(string)) error {
	sub := c.rdb.Subscribe(ctx, channel)
	defer sub.Close()
	defer context.AfterFunc(ctx, func() { _ = sub.Close() })()
	for {
		received, err := sub.Receive(ctx)
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			ready()
		case *redis.Message:
			c.messages.Add(1)
			message(received.Payload)
		}
	}
}
