package redisstore

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/internal/testkit/testproc"
	"github.com/locker/locker/internal/testkit/testserver"
)

// Clients whose tags differed would keep separate queues for one lock.
func TestFormatSlotTags(t *testing.T) {
	digest := sha256.Sum256([]byte(strings.Join(slotTags()[:], "\n")))
	assert.Equal(t, "f1ba8f75612b189b42a495eac90e04ebbd9a56fa9ef88e808e15927c17db2e03", fmt.Sprintf("%x", digest))
}

func TestSlotsAgreeWithTheServer(t *testing.T) {
	t.Parallel()
	server := dialClusterNode(t)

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

	replies := bufio.NewReader(server)
	for key, slot := range want {
		_, err := fmt.Fprintf(server, "*3\r\n$7\r\nCLUSTER\r\n$7\r\nKEYSLOT\r\n$%d\r\n%s\r\n", len(key), key)
		require.NoError(t, err)
		reply, err := replies.ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf(":%d\r\n", slot), reply, "%q", key)
	}
}

// dialClusterNode starts a server and returns a bare connection to it. The tests
// of this package cannot use redistest, which would put go-redis in the go.sum of
// every adapter's users.
func dialClusterNode(t *testing.T) net.Conn {
	t.Helper()
	program := testserver.Need(t, "redis-server (on PATH, or in REDIS_SERVER)", "REDIS_SERVER", func() (string, error) {
		return exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
	})
	port := testserver.Port(t)

	server := testproc.Command(t, exec.Command(program,
		"--bind", "127.0.0.1", "--port", strconv.Itoa(port.Number), "--dir", t.TempDir(), "--save", "", "--cluster-enabled", "yes"))
	for ready := false; !ready; {
		ready = strings.Contains(server.Receive(), "Ready to accept connections")
	}
	conn, err := net.Dial("tcp", port.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	return conn
}
