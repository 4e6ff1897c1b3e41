package shards

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/locker/locker"
)

// tellTimeout keeps middleware that delays a call from stopping the worker's rounds.
const tellTimeout = 10 * time.Second

var errAbsent = errors.New("the store does not list the worker in its group")

// membership is a worker's shared hold of its group's key. The hold shows that the worker is
// alive, and its metadata says which shards the worker has. Metadata cannot be changed, so the
// worker takes a new hold, and then unlocks the old one.
type membership struct {
	locks *locker.Client
	key   string
	opts  []locker.LockOption
	codec *codec

	id   int64        // 0 until the worker has joined
	lock *locker.Lock // nil if it has to join
	told []int        // the shards in the lock's metadata

	decoded map[int64]member // the holds that were last read, by fence
	size    int              // of the group as last seen, whatever its members' keys
}

// newMembership returns a membership that has not joined yet. It takes the TTL from the
// client's defaults if ttl is 0.
func newMembership(locks *locker.Client, key string, shards []string, ttl time.Duration) *membership {
	opts := withoutLimits(locker.Shared())
	if ttl != 0 {
		opts = append(opts, locker.WithTTL(ttl))
	}
	return &membership{locks: locks, key: key, opts: opts, codec: newCodec(shards)}
}

func (m *membership) joined() bool { return m.lock != nil && m.lock.Context().Err() == nil }

// tell publishes the shards that the worker holds, by joining the group or replacing its
// hold. It does nothing if the present hold already names them.
func (m *membership) tell(ctx context.Context, held []int) error {
	if m.joined() && slices.Equal(held, m.told) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, tellTimeout)
	defer cancel()
	lock, err := m.locks.TryLock(ctx, m.key, append(m.opts, locker.WithMetadata(m.codec.encode(member{m.id, held})))...)
	if busy, ok := errors.AsType[*locker.BusyError](err); ok && busy.Holder.TTL < 0 {
		return invalid(fmt.Sprintf("the group's key %.100q has no expiry, so it looks like data; use another name for the group", m.key))
	} else if err != nil {
		return err
	}
	m.leave()
	m.lock, m.told = lock, held
	if m.id == 0 {
		m.id, err = locker.Fence(lock.Context(), lock.Keys()[0])
	}
	return err
}

// look returns the other members that have the worker's keys. The worker must have
// joined.
func (m *membership) look(ctx context.Context) ([]member, error) {
	// Middleware may have changed the key, and Inspect passes through none.
	key := m.lock.Keys()[0]
	info, err := m.locks.Inspect(ctx, key)
	if err != nil {
		return nil, err
	}
	fence, _ := m.lock.FenceOf(key)
	if !slices.ContainsFunc(info.Holders, func(h locker.Holder) bool { return h.Fence == fence }) {
		// The store has lost the hold, and probably the others' too. A worker that acted on
		// this would take itself for the only one.
		m.leave()
		return nil, errAbsent
	}

	members := m.read(info.Holders)
	if _, ok := members[m.id]; !ok {
		return nil, invalid(fmt.Sprintf("middleware has changed the metadata of %.100q, by which the workers know each other", key))
	}
	delete(members, m.id)
	m.size = len(info.Holders)
	return slices.Collect(maps.Values(members)), nil
}

// read returns, by id, the members that have the worker's keys.
func (m *membership) read(holders []locker.Holder) map[int64]member {
	members, decoded := make(map[int64]member), make(map[int64]member)
	for _, h := range holders { // the oldest first, so a member's latest hold counts
		peer, ok := m.decoded[h.Fence]
		if !ok {
			peer, ok = m.codec.decode(h.Metadata)
		}
		if ok {
			peer.id = cmp.Or(peer.id, h.Fence)
			members[peer.id], decoded[h.Fence] = peer, peer
		}
	}
	m.decoded = decoded
	return members
}

// leave gives up the worker's hold, if it has one.
func (m *membership) leave() {
	if m.lock != nil {
		_ = m.lock.Unlock() // the client goes on with a release that fails
		m.lock = nil
	}
}
