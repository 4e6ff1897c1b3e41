package shards

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func shareOf(n int, members []member, i int) []int {
	return slices.Sorted(maps.Keys(share(n, members[i], slices.Concat(members[:i], members[i+1:]))))
}

func TestSharesAreEvenAgreedAndMoveAsLittleAsTheyCan(t *testing.T) {
	for seed := range uint64(100) {
		dice := rand.New(rand.NewPCG(seed, 0))
		n := 1 + dice.IntN([]int{12, 300}[seed%2])
		members := []member{{id: 1, held: shareOf(n, []member{{id: 1}}, 0)}}
		for id := int64(2); id < 30; id++ {
			var must int
			if len(members) > 1 && dice.IntN(5) < 2 {
				i := dice.IntN(len(members))
				must = len(members[i].held)
				members = slices.Delete(members, i, i+1)
			} else {
				members = append(members, member{id: id})
				must = n / len(members)
			}

			var shares [][]int
			moved := 0
			for i, m := range members {
				mine := shareOf(n, members, i)
				require.InDelta(t, float64(n)/float64(len(members)), len(mine), 0.999, "seed %d", seed)
				moved += len(slices.DeleteFunc(slices.Clone(mine), func(s int) bool { return slices.Contains(m.held, s) }))
				shares = append(shares, mine)
			}
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(slices.Concat(shares...)))), n, "seed %d", seed)
			require.Equal(t, must, moved, "seed %d", seed)

			// The members act on their shares a little at a time, and in any order.
			for _, whole := range []bool{false, true} {
				for _, i := range dice.Perm(len(members)) {
					require.Equal(t, shares[i], shareOf(n, members, i), "seed %d", seed)
					members[i].held = slices.DeleteFunc(slices.Clone(shares[i]), func(s int) bool {
						return !whole && !slices.Contains(members[i].held, s) && dice.IntN(2) == 0
					})
				}
			}
		}
	}
}

func TestAShardThatIsHeldStaysWhateverAPeerSays(t *testing.T) {
	assert.Equal(t, map[int]bool{0: true}, share(2, member{id: 2, held: []int{0}}, []member{{id: 1, held: []int{0}}}))
}

// Workers of different releases read each other's metadata.
func TestFormatOfMembers(t *testing.T) {
	c := newCodec([]string{"a", "b", "c", "d", "e", "f", "g", "h", "i"})
	const stored = "shards1 e75ba6a4aada2102 7 Y2UEAA=="
	want := member{id: 7, held: []int{0, 2, 8}}
	for _, metadata := range []string{stored, c.encode(want)} {
		got, ok := c.decode(metadata)
		assert.True(t, ok, metadata)
		assert.Equal(t, want, got)
	}
	for _, other := range []string{"", "7 Y2UEAA==", c.prefix, c.prefix + "x Y2UEAA==", c.prefix + "7 ????", newCodec([]string{"ab", "c"}).encode(member{})} {
		_, ok := c.decode(other)
		assert.False(t, ok, other)
	}
	assert.NotEqual(t, newCodec([]string{"ab", "c"}).prefix, newCodec([]string{"a", "bc"}).prefix)
}

func TestAnyChoiceOfTheMostShardsFitsInMetadata(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 0))
	keys, m := make([]string, maxShards), member{id: 1<<53 - 1}
	for i := range keys {
		keys[i] = fmt.Sprint(i)
		if dice.IntN(2) == 0 {
			m.held = append(m.held, i)
		}
	}
	assert.Less(t, len(newCodec(keys).encode(m)), 4096)
}
