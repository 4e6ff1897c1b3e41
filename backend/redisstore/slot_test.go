package redisstore

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/redistest"
)

// Clients whose tags differed would keep separate queues for one lock.
func TestFormatSlotTags(t *testing.T) {
	digest := sha256.Sum256([]byte(strings.Join(slotTags()[:], "\n")))
	assert.Equal(t, "f1ba8f75612b189b42a495eac90e04ebbd9a56fa9ef88e808e15927c17db2e03", fmt.Sprintf("%x", digest))
}

func TestSlotsAgreeWithTheServer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--cluster-enabled", "yes")

	want := make(map[string]uint16)
	for slot, tag := range slotTags() {
		want["app:__locker:{"+tag+"}:queue:a{b}c"] = uint16(slot)
	}
	keys := []string{"123456789", "a{b}c", "{}", "{}{a}", "a}", "{a", "}{a}", "{{a}}", "{a}{b}", "\x00\xff", "ключ"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		const alphabet = "{{}}ab:\x00\xff"
		key := make([]byte, 1+random.IntN(12))
		for i := range key {
			key[i] = alphabet[random.IntN(len(alphabet))]
		}
		keys = append(keys, string(key))
	}
	for _, key := range keys {
		want[key] = slotOf(key)
	}

	pipe, got := server.Admin.Pipeline(), make(map[string]*redis.IntCmd)
	for key := range want {
		got[key] = pipe.ClusterKeySlot(t.Context(), key)
	}
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	for key, slot := range want {
		require.EqualValues(t, got[key].Val(), slot, "%q", key)
	}
}
