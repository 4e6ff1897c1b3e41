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

// claimant is a member while shards are given out.
type claimant struct {
	member
	short int // how many more it is to get
}

// share returns the shards, of n, that self is to have. The peers are the other members with
// the same keys. Every member gets its answer from the same rule:
//
//  1. Each member's quota is an equal part of n. The oldest get one each of the remainder.
//  2. A member keeps the shards that it holds, up to its quota.
//  3. Each other shard, in order, goes to whichever member that is still short has the highest
//     [affinity] for it.
//
// A join therefore only lowers the others' quotas, and a leave only raises them, so no shard
// moves needlessly. The answer stays the same while the members act on it, in any order. Members
// that saw the group at different moments still agree on most shards.
//
// Workers of different releases share a group, so this rule is part of the format in [codec].
func share(n int, self member, peers []member) map[int]bool {
	me := &claimant{member: self}
	byAge := []*claimant{me}
	for _, peer := range peers {
		byAge = append(byAge, &claimant{member: peer})
	}
	slices.SortFunc(byAge, func(a, b *claimant) int { return cmp.Compare(a.id, b.id) })
	for rank, c := range byAge {
		c.short = n / len(byAge)
		if rank < n%len(byAge) {
			c.short++
		}
	}

	taken, mine := make([]bool, n), make(map[int]bool)
	give := func(shard int, c *claimant) {
		taken[shard] = true
		c.short--
		if c == me {
			mine[shard] = true
		}
	}
	// Self goes first: if a peer names one of its shards too, the peer's word is out of date.
	for _, c := range append([]*claimant{me}, byAge...) {
		for _, shard := range c.held {
			if !taken[shard] && c.short > 0 {
				give(shard, c)
			}
		}
	}
	for shard := range n {
		if !taken[shard] {
			give(shard, keenest(byAge, shard))
		}
	}
	return mine
}

// keenest returns the claimant that is short and has the highest affinity for shard. The quotas
// add up to all the shards, so there is one.
func keenest(claimants []*claimant, shard int) (best *claimant) {
	var highest uint64
	for _, c := range claimants {
		if a := affinity(c.id, shard); c.short > 0 && a >= highest {
			best, highest = c, a
		}
	}
	return best
}

// affinity is a hash of a member and a shard. It mixes bits as SplitMix64 does.
func affinity(id int64, shard int) uint64 {
	x := uint64(id)*0x9e3779b97f4a7c15 + uint64(shard)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
