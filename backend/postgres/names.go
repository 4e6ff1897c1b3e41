package postgres

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/locker/locker/backend"
)

// The hashes and channels of this file are stored, or shared between processes, so
// they may never change.

func keyHash(key string) bytea {
	sum := sha256.Sum256([]byte(key))
	return bytea(sum[:])
}

// tokenHash stands for a token, which thus stays out of query logs and traces.
func tokenHash(key bytea, token string) bytea {
	sum := sha256.Sum256([]byte(string(key) + token))
	return bytea(sum[:16])
}

// channel returns a name within PostgreSQL's 63 bytes. Channels belong to the
// whole database, so it depends on the schema.
func (c *config) channel(kind, name string) string {
	sum := sha256.Sum256([]byte(c.schema + "\x00" + name))
	return "locker_" + kind + "_" + hex.EncodeToString(sum[:16])
}

func (c *config) wakeChannel(address string) string { return c.channel("wake", address) }
func (c *config) watchChannel(key string) string    { return c.channel("watch", key) }
func (c *config) breakChannel() string              { return c.channel("break", "") }

// envelope seals a waiter's token and attempt, for its wake-ups. Any role may listen
// and notify, but the address that opens an envelope never leaves the client.
type envelope struct{ aead cipher.AEAD }

func envelopeFor(address string) envelope {
	key := sha256.Sum256([]byte("locker envelope\x00" + address))
	block, _ := aes.NewCipher(key[:]) // fails only for a key of another size
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return envelope{aead}
}

func (e envelope) seal(token string, attempt int64) string {
	plain := append(binary.AppendVarint(nil, attempt), token...)
	return base64.StdEncoding.EncodeToString(e.aead.Seal(nil, nil, plain, nil))
}

// open reads the payload of a wake-up: what seal returned, a space and the address's beat.
func (e envelope) open(payload string) (wake backend.Wake, ok bool) {
	encoded, number, _ := strings.Cut(payload, " ")
	beat, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return wake, false
	}
	sealed, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return wake, false
	}
	plain, err := e.aead.Open(nil, nil, sealed, nil)
	attempt, n := binary.Varint(plain)
	if err != nil || n <= 0 {
		return wake, false
	}
	return backend.Wake{Token: string(plain[n:]), Attempt: attempt, Beat: beat}, true
}
