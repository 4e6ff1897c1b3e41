// Package rueidis keeps locks in Redis through github.com/redis/rueidis.
//
// A file that needs both packages imports this one as lockrueidis.
package rueidis

import (
	"github.com/redis/rueidis"

	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/store/rueidisconn"
)

// New returns a backend on client, which may be for a single server, a Sentinel
// group or a Cluster. The client stays the caller's to close, after the
// locker.Client: with Sentinel or a Cluster, a closed client cannot be told from
// a change of master, so calls would go on trying.
//
// A locker.Client that has had to wait keeps one connection of the blocking
// pool for its subscription. The store borrows others from it for moments.
//
// A wrapper that prefixes keys must use a constant prefix. Batches and renewals
// are sent without their callers' context values, so a call whose values change a
// key is refused.
//
// Leave ClientOption.ConnLifetime unset. With it the client may send a release
// twice unseen, and Unlock would then report a lost lock.
func New(client rueidis.Client, opts ...redisstore.Option) *redisstore.Store {
	if rueidisconn.IsNil(client) {
		return redisstore.New(nil)
	}
	return rueidisconn.New(client, client.B().Arbitrary, rueidisconn.Library[rueidis.Completed, rueidis.DedicatedClient]{
		Cluster:    client.Mode() == rueidis.ClientModeCluster,
		Standalone: client.Mode() == rueidis.ClientModeStandalone,
		ErrClosing: rueidis.ErrClosing,
		FromServer: func(err error) bool {
			_, ok := rueidis.IsRedisErr(err)
			return ok
		},
		SubscribeCommand: func(channel string) rueidis.Completed { return client.B().Subscribe().Channel(channel).Build() },
		OnMessage: func(conn rueidis.DedicatedClient, message func(channel, payload string)) <-chan error {
			return conn.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: func(m rueidis.PubSubMessage) { message(m.Channel, m.Message) }})
		},
	}, opts)
}
