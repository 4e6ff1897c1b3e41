package redistest

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/testserver"
)

// A Migration is a slot on its way from one master to another. Until Finish,
// From answers ASK for keys that it does not have, and a command on several
// keys of which only some are there gets TRYAGAIN.
type Migration struct {
	Slot     int
	From, To *Server

	cluster *Cluster
}

// BeginMigration marks key's slot as migrating to another master. It moves no
// keys. To move a slot in one go, call [Migration.Finish] on the result.
func (c *Cluster) BeginMigration(key string) *Migration {
	c.t.Helper()
	from, masters := c.MasterOf(key), c.Masters()
	to := masters[(slices.Index(masters, from)+1)%len(masters)]
	m := &Migration{Slot: c.Slot(key), From: from, To: to, cluster: c}
	to.Do("CLUSTER", "SETSLOT", m.Slot, "IMPORTING", from.nodeID())
	from.Do("CLUSTER", "SETSLOT", m.Slot, "MIGRATING", to.nodeID())
	return m
}

// Keys returns the slot's keys that have not moved yet, sorted.
func (m *Migration) Keys() []string {
	m.cluster.t.Helper()
	const all = 1 << 20
	keys, err := m.From.Admin.ClusterGetKeysInSlot(context.Background(), m.Slot, all).Result()
	require.NoError(m.cluster.t, err)
	slices.Sort(keys)
	return keys
}

// Move moves the given keys of the slot, in one atomic step. Keys that do not
// exist are passed over.
func (m *Migration) Move(keys ...string) {
	m.cluster.t.Helper()
	if len(keys) == 0 {
		return
	}
	args := []any{"MIGRATE", "127.0.0.1", m.To.port.Number, "", 0, testserver.Patience.Milliseconds()}
	if m.To.Password != "" {
		args = append(args, "AUTH", m.To.Password)
	}
	args = append(args, "KEYS")
	for _, key := range keys {
		args = append(args, key)
	}
	m.From.Do(args...)
}

// MoveAll moves all the slot's keys, and leaves the migration open.
func (m *Migration) MoveAll() {
	m.cluster.t.Helper()
	for keys := m.Keys(); len(keys) > 0; keys = m.Keys() {
		m.Move(keys...)
	}
}

// Finish moves the remaining keys, gives the slot to its new master and waits
// until every running node knows.
func (m *Migration) Finish() {
	m.cluster.t.Helper()
	masters := m.cluster.Masters()
	m.MoveAll()
	// The new owner hears first, or the two would redirect to each other.
	order := []*Server{m.To, m.From}
	for _, master := range masters {
		if !slices.Contains(order, master) {
			order = append(order, master)
		}
	}
	id := m.To.nodeID()
	for _, master := range order {
		master.Do("CLUSTER", "SETSLOT", m.Slot, "NODE", id)
	}
	m.cluster.layout()
}
