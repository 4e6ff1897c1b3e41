package redisstore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/locker/locker/backend"
)

const (
	// dataDigest is what the script gives for a foreign key that is no lock.
	dataDigest = "data"
	// fencesPerEvict is how many leases one script ends.
	fencesPerEvict = 200
)

// versionOf returns the holders' fences, or what identifies a foreign key.
func versionOf(state *backend.State, digest string) string {
	if digest == dataDigest {
		return dataDigest
	}
	if state.Kind == backend.KindForeign {
		return digest + "/" + millis(state.TTL)
	}
	fences := make([]string, len(state.Holders))
	for i, h := range state.Holders {
		fences[i] = decimal(h.Fence)
	}
	return strings.Join(fences, " ")
}

func (s *Store) evict(ctx context.Context, req backend.BreakRequest) error {
	if req.Version == dataDigest {
		return fmt.Errorf("%w: %.100q looks like data, since another library's lock is a string of up to 1 KiB with an expiry; use DEL if it must go",
			backend.ErrInvalid, req.Key)
	}
	pages := slices.Collect(slices.Chunk(strings.Split(req.Version, " "), fencesPerEvict))
	for i, seen := range pages {
		// Every holder checks its lease at a notice, so one is enough.
		notice := ""
		if i == len(pages)-1 {
			notice = breakNotice(req.Key)
		}
		out := s.complete(ctx, func() *op { return s.evictOp(opEvict, req.Key, strings.Join(seen, " "), notice) })
		if err := out.status(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) evictOne(ctx context.Context, req backend.BreakFenceRequest) error {
	if req.Fence <= 0 {
		return backend.ErrLost
	}
	return s.do(ctx, s.evictOp(opEvictOne, req.Key, decimal(req.Fence), breakNotice(req.Key))).status()
}

func (s *Store) evictOp(name operation, key, seen, notice string) *op {
	o := s.newOp(name, key)
	o.fenced = true
	s.declareQueue(o, key)
	o.args = append(o.args, seen, notice)
	return o
}

func breakNotice(key string) string { return key[:min(len(key), backend.BreakNoticeBytes)] }

func (s *Store) listenBreaks(ctx context.Context, broken func(key string)) {
	s.hub.Listen(ctx, s.namespace+"broken", func(bool) {}, broken)
}
