package topologies

import (
	"crypto/sha1"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/faultproxy"
	"github.com/locker/locker/internal/testkit/redistest"
)

const crossSlot = "CROSSSLOT Keys in request don't hash to the same slot"

var sharding = redisstore.WithSharding()

// patient keeps a busy machine from being taken for a fault.
var patient = locker.WithOperationTimeout(patience)

func openPatient(t *testing.T, a adapters.Adapter, cfg adapters.Config, opts ...redisstore.Option) *locker.Client {
	t.Helper()
	return clientOf(t, a.Open(t, cfg, opts...), patient)
}

// A tagRule returns the part of a key that a server hashes.
type tagRule func(key string) string

func wholeKey(key string) string { return key }

// clusterTag is Redis Cluster's rule.
func clusterTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

// widestTag takes everything from the first "{" to the last "}".
func widestTag(key string) string {
	if from, to := strings.Index(key, "{"), strings.LastIndex(key, "}"); from >= 0 && to > from+1 {
		return key[from+1 : to]
	}
	return key
}

// slot is CRC-16/XMODEM of the key's tag, modulo the number of slots.
func (rule tagRule) slot(key string) int {
	var crc uint16
	for _, b := range []byte(rule(key)) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
	return int(crc % 16384)
}

// byOwnHash routes as twemproxy does: by a hash of the first key, with no regard for
// the others.
func byOwnHash(rule tagRule, servers int) faultproxy.Route {
	return func(keys []string) (int, error) {
		return int(sha1.Sum([]byte(rule(keys[0])))[0]) % servers, nil
	}
}

// bySlot divides the slots as redistest does among a Cluster's masters, and answers
// a script that mixes slots with refusal.
func bySlot(rule tagRule, servers int, refusal string) faultproxy.Route {
	return func(keys []string) (int, error) {
		slot := rule.slot(keys[0])
		for _, key := range keys {
			if rule.slot(key) != slot {
				return 0, errors.New(refusal)
			}
		}
		return ((slot+1)*servers - 1) / 16384, nil
	}
}

func behind(t *testing.T, route faultproxy.Route, servers ...*redistest.Server) adapters.Config {
	t.Helper()
	var addrs []string
	for _, s := range servers {
		addrs = append(addrs, s.Addr)
	}
	return adapters.Config{Addr: faultproxy.StartRouter(t, route, addrs...)}
}

func threeServers(t *testing.T) []*redistest.Server {
	t.Helper()
	return []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
}

// requireExclusion has holder take keys, and checks that rival finds them taken and
// that they can be renewed and released.
func requireExclusion(t *testing.T, holder, rival *locker.Client, keys []string) {
	t.Helper()
	for _, key := range keys {
		l := lock(t, holder, key)
		require.ErrorIs(t, try(t, rival, key), locker.ErrBusy, key)
		require.NoError(t, l.Extend(t.Context(), longTTL), key)
		require.NoError(t, l.Unlock(), key)
	}
}

func TestShardingIsRefusedBehindAProxyThatDoesNotEnforceSlots(t *testing.T) {
	t.Parallel()
	servers := threeServers(t)
	for name, tt := range map[string]struct {
		rule   tagRule
		prefix string
	}{
		"whole keys":                      {wholeKey, ""},
		"hash tags":                       {clusterTag, "tags:"},
		"whole keys with a tagged prefix": {wholeKey, "{app}:"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, prefix := behind(t, byOwnHash(tt.rule, len(servers)), servers...), redisstore.WithPrefix(tt.prefix)
			eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
				// So many calls in a row would earn a lone caller a connection of its own.
				sharded := openPatient(t, a, cfg, prefix, sharding)
				for _, key := range numbered(a.Name, 12) {
					_, err := sharded.Lock(t.Context(), key)
					requireRefused(t, err, `remove redisstore\.WithSharding\(\)`)
				}
				_, err := sharded.LockAll(t.Context(), numbered(a.Name, 3))
				requireRefused(t, err, "does not enforce Cluster slots")
				_, err = listKeys(t, sharded)
				requireRefused(t, err, "does not enforce Cluster slots")

				requireExclusion(t, openPatient(t, a, cfg, prefix), openPatient(t, a, cfg, prefix), numbered(a.Name, 12))
			})
		})
	}
}

func TestShardingWorksBehindAProxyThatKeepsEachLockInOnePlace(t *testing.T) {
	t.Parallel()
	servers := threeServers(t)
	for name, tt := range map[string]struct {
		route  faultproxy.Route
		prefix string
	}{
		"it enforces slots":              {bySlot(clusterTag, len(servers), crossSlot), "slots:"},
		"it says so in words of its own": {bySlot(clusterTag, len(servers), "ERR keys must be in same slot"), "words:"},
		"it has one server":              {byOwnHash(wholeKey, 1), "one:"},
		"it hashes the prefix's tag":     {byOwnHash(clusterTag, len(servers)), "{app}:"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, prefix := behind(t, tt.route, servers...), redisstore.WithPrefix(tt.prefix)
			eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
				requireExclusion(t, openPatient(t, a, cfg, prefix, sharding), openPatient(t, a, cfg, prefix, sharding), numbered(a.Name, 12))
			})
		})
	}
}

func TestShardingOnOneServerNeedsNoMoreThanOtherStores(t *testing.T) {
	t.Parallel()
	server, prefix := redistest.Start(t), redisstore.WithPrefix("locks:")
	addUser(leastACL(t), server)
	holder := openPatient(t, adapters.GoRedis, at(server), prefix)
	for _, a := range adapters.All {
		lock(t, holder, a.Name)
	}

	server.Do("CONFIG", "SET", "maxmemory", 1)
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		require.NoError(t, openPatient(t, a, asUser(at(server)), prefix, sharding).Break(t.Context(), a.Name))
		awaitGone(t, server, "locks:"+a.Name)
	})
}

func TestShardingOnAReplicaIsToldOfTheMaster(t *testing.T) {
	t.Parallel()
	replica := redistest.Start(t).StartReplica()
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		err := try(t, openPatient(t, a, at(replica), sharding), a.Name)
		require.ErrorIs(t, err, locker.ErrUnavailable)
		require.ErrorContains(t, err, "point the client at the master")
	})
}

func TestServerWithAnotherRuleForHashTagsIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	cfg := behind(t, bySlot(widestTag, 1, crossSlot), redistest.Start(t))
	tagged := redisstore.WithPrefix("{app}:")
	eachAdapter(t, func(t *testing.T, a adapters.Adapter) {
		for name, tt := range map[string]struct {
			key  string
			opts []redisstore.Option
		}{
			"a tag in the key":               {"{user}:job", []redisstore.Option{sharding, redisstore.WithPrefix("app:")}},
			"a tag in the prefix":            {"job", []redisstore.Option{sharding, tagged}},
			"a tag in both":                  {"{user}:job", []redisstore.Option{sharding, tagged}},
			"a tag in the prefix, unsharded": {"job", []redisstore.Option{tagged}},
		} {
			_, err := openPatient(t, a, cfg, tt.opts...).Lock(t.Context(), tt.key)
			requireRefused(t, err, `from the first "{" to the last "}"`)
			assert.NotRegexp(t, "WithSharding|WithPrefix|Cluster client|hook", err.Error(), name)
		}
		require.NoError(t, openPatient(t, a, cfg, sharding, redisstore.WithPrefix("app:")).Do(t.Context(), a.Name, nothing), "the cure")
	})
}
