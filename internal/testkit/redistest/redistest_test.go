package redistest_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/locker/locker/internal/testkit/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// setConfirmed writes the key "k" and requires one replica to confirm it.
func setConfirmed(t *testing.T, s *redistest.Server) {
	t.Helper()
	pipe := s.Admin.Pipeline()
	pipe.Set(t.Context(), "k", "v", 0)
	confirmed := pipe.Do(t.Context(), "WAIT", 1, 4000)
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 1, confirmed.Val())
}

func TestRestart(t *testing.T) {
	t.Parallel()
	plain := redistest.Start(t)
	durable := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	for s, want := range map[*redistest.Server]any{plain: nil, durable: "v"} {
		s.Do("SET", "k", "v")
		s.Do("SAVE")
		s.Restart()
		assert.Equal(t, want, s.Do("GET", "k").Val())
	}
}

func TestFreeze(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: s.Addr, ReadTimeout: 100 * time.Millisecond, MaxRetries: -1})
	defer rdb.Close()
	s.Freeze()
	require.ErrorContains(t, rdb.Ping(t.Context()).Err(), "timeout")
	s.Thaw()
	assert.Equal(t, "PONG", s.Do("PING").Val())
}

func TestTLSAndUsers(t *testing.T) {
	t.Parallel()
	s := redistest.StartTLS(t, "--requirepass", "secret", "--user", "app", "on", ">pass", "~app:*", "+@all")
	assert.Equal(t, "default", s.Do("ACL", "WHOAMI").Val())
	assert.FileExists(t, s.CertFile())

	app := redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: s.TLS, Username: "app", Password: "pass"})
	defer app.Close()
	require.NoError(t, app.Set(t.Context(), "app:k", "v", 0).Err())
	require.ErrorContains(t, app.Set(t.Context(), "k", "v", 0).Err(), "NOPERM")
}

func TestMiniExpiresKeys(t *testing.T) {
	t.Parallel()
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})
	defer rdb.Close()
	require.NoError(t, rdb.Set(t.Context(), "k", "v", 20*time.Millisecond).Err())
	assert.Eventually(t, func() bool { return rdb.Exists(t.Context(), "k").Val() == 0 }, 30*time.Second, 10*time.Millisecond)
}

func TestReplica(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t, "--requirepass", "secret")
	replica := master.StartReplica()
	setConfirmed(t, master)
	require.ErrorContains(t, replica.Admin.Del(t.Context(), "k").Err(), "READONLY")

	replica.Promote()
	assert.EqualValues(t, 1, replica.Do("DEL", "k").Val())

	replica.ReplicaOf(master.Addr)
	master.WaitForReplica(replica)
	assert.Equal(t, "v", replica.Do("GET", "k").Val())
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	for name, failover := range map[string]func(*redistest.Sentinel) *redistest.Server{
		"crash":   (*redistest.Sentinel).KillMaster,
		"command": (*redistest.Sentinel).Failover,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := redistest.StartSentinel(t, 1, "--requirepass", "secret")
			setConfirmed(t, s.Master())
			master := failover(s)
			assert.Equal(t, s.Servers[1].Addr, master.Addr)
			assert.EqualValues(t, 1, master.Do("DEL", "k").Val())
		})
	}
}

func TestClusterMigration(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t)
	require.Len(t, c.Masters(), 3)
	c.MasterOf("k").Do("MSET", "{k}1", "v", "{k}2", "v")

	m := c.BeginMigration("k")
	m.Move("{k}1")
	assert.Equal(t, []string{"{k}2"}, m.Keys())
	require.ErrorContains(t, m.From.Admin.Get(t.Context(), "{k}1").Err(), "ASK")

	m.Finish()
	require.ErrorContains(t, m.From.Admin.Get(t.Context(), "{k}1").Err(), "MOVED")
	assert.Equal(t, m.To.Addr, c.MasterOf("k").Addr)
	assert.EqualValues(t, 2, m.To.Do("EXISTS", "{k}1", "{k}2").Val())
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	c := redistest.StartClusterWithReplicas(t)
	old := c.MasterOf("k")
	setConfirmed(t, old)

	master := c.KillMasterOf("k")
	assert.NotEqual(t, old.Addr, master.Addr)
	assert.Equal(t, "v", master.Do("GET", "k").Val())

	old.Restart()
	c.Settle()
	setConfirmed(t, master)
}

func TestClusterNodeEnforcesSlots(t *testing.T) {
	t.Parallel()
	s := redistest.StartClusterNode(t)
	s.Do("SET", "a", "v")
	s.Do("SET", "b", "v")
	require.ErrorContains(t, s.Admin.Del(t.Context(), "a", "b").Err(), "CROSSSLOT")
}
