package postgres

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"

	"github.com/locker/locker/backend"
)

// What this file derives is stored, or shared between processes, so none of it
// may ever change.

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

// envelope seals a waiter's token for the payload of its wake-up. Any role may
// listen and notify, but the address that opens it never leaves the client.
type envelope struct{ aead cipher.AEAD }

func envelopeFor(address string) envelope {
	key := sha256.Sum256([]byte("locker envelope\x00" + address))
	block, _ := aes.NewCipher(key[:]) // fails only for a key of another size
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return envelope{aead}
}

func (e envelope) seal(token string) string {
	return base64.StdEncoding.EncodeToString(e.aead.Seal(nil, nil, []byte(token), nil))
}

func (e envelope) open(payload string) (wake backend.Wake, ok bool) {
	sealed, err := base64.StdEncoding.DecodeString(payload)
	if err != nil {
		return wake, false
	}
	plain, err := e.aead.Open(nil, nil, sealed, nil)
	return backend.Wake{Token: string(plain)}, err == nil
}
