package redisstore

import (
	"context"
	"hash/fnv"
	"strconv"

	"github.com/locker/locker/internal/store/notices"
)

func (s *Store) watchChannel(name string) string { return s.namespace + "watch:" + name }

// watch marks the key's queue as watched, which makes the script publish the key's
// changes on a channel of the key's own.
func (s *Store) watch(ctx context.Context, key string, changed func()) {
	name := watchName(key)
	s.hub.Watch(ctx, s.watchChannel(name), func(ctx context.Context) error { return s.markWatched(ctx, key, name) }, changed)
}

func (s *Store) markWatched(ctx context.Context, key, name string) error {
	o := s.newSideOp(opWatch, key)
	s.declareQueue(o, key)
	o.args = append(o.args, name, millis(notices.MarkLife))
	return s.do(ctx, o).status()
}

// watchName stands for a key in its channel's name, which stays short however long the
// key is. A collision only costs a needless look. It is part of the stored format.
func watchName(key string) string {
	h := fnv.New64a()
	_, _ = h.Write([]byte(key))
	return strconv.FormatUint(h.Sum64(), 16)
}
