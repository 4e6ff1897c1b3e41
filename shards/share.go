package shards

import (
	"cmp"
	"slices"
)

// member is a worker as its group knows it.
type member struct {
	// id is the fence with which it first joined, so an older member's is lower.
	id   int64
	held []int // its shards, in order
}

// share returns the shards, of n, that self is to have. The peers are the other members with
// the same keys. Every member gets its answer from the same rule:
//
//  1. Each member's quota is an equal part of n. The oldest get one each of the remainder.
//  2. A member keeps the shards that it holds, up to its quota.
//  3. The rest go, in order, to the members that are short, the oldest first.
//
// A join therefore only lowers the others' quotas, and a leave only raises them, so no shard
// moves needlessly. The answer stays the same while the members act on it, in any order.
//
// The rule is part of the format of [membership], since workers of different releases share a group.
func share(n int, self member, peers []member) map[int]bool {
	byAge := append([]member{self}, peers...)
	slices.SortFunc(byAge, func(a, b member) int { return cmp.Compare(a.id, b.id) })
	short := make(map[int64]int, len(byAge))
	for rank, m := range byAge {
		short[m.id] = n / len(byAge)
		if rank < n%len(byAge) {
			short[m.id]++
		}
	}

	taken, mine := make([]bool, n), make(map[int]bool)
	give := func(shard int, id int64) {
		if taken[shard] || short[id] == 0 {
			return
		}
		taken[shard] = true
		short[id]--
		if id == self.id {
			mine[shard] = true
		}
	}
	// Self goes first: if a peer names one of its shards too, the peer's word is out of date.
	for _, m := range append([]member{self}, byAge...) {
		for _, shard := range m.held {
			give(shard, m.id)
		}
	}
	next := 0
	for _, m := range byAge {
		for ; short[m.id] > 0; next++ {
			give(next, m.id)
		}
	}
	return mine
}
