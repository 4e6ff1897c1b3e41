package shards

import (
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"math/bits"
	"strconv"
	"strings"
)

// codec turns the members that have one list of keys into metadata, and back:
//
//	shards1 LIST ID HELD
//
// LIST is a digest of the sorted keys. ID is decimal, or 0 to say that it is this hold's own
// fence. HELD has a bit for each key, the first in the lowest bit, deflated and in base64.
type codec struct {
	prefix string // up to ID
	shards int
}

func newCodec(keys []string) *codec {
	digest := sha256.New()
	for _, key := range keys {
		_, _ = fmt.Fprintf(digest, "%d:%s", len(key), key)
	}
	return &codec{prefix: fmt.Sprintf("shards1 %x ", digest.Sum(nil)[:8]), shards: len(keys)}
}

func (c *codec) newBitmap() []byte { return make([]byte, (c.shards+7)/8) }

func (c *codec) encode(m member) string {
	bitmap := c.newBitmap()
	for _, shard := range m.held {
		bitmap[shard/8] |= 1 << (shard % 8)
	}
	// None of these calls can fail, with a valid level and a buffer.
	var deflated bytes.Buffer
	w, _ := flate.NewWriter(&deflated, flate.DefaultCompression)
	_, _ = w.Write(bitmap)
	_ = w.Close()
	return fmt.Sprintf("%s%d %s", c.prefix, m.id, base64.StdEncoding.EncodeToString(deflated.Bytes()))
}

// decode reports false for a member with other keys, and for any other holder.
func (c *codec) decode(metadata string) (m member, ok bool) {
	rest, ok := strings.CutPrefix(metadata, c.prefix)
	id, held, _ := strings.Cut(rest, " ")
	var err error
	m.id, err = strconv.ParseInt(id, 10, 64)
	if !ok || err != nil {
		return m, false
	}
	bitmap := c.newBitmap()
	if _, err := io.ReadFull(flate.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(held))), bitmap); err != nil {
		return m, false
	}
	for i, set := range bitmap {
		for ; set != 0; set &= set - 1 {
			m.held = append(m.held, 8*i+bits.TrailingZeros8(set))
		}
	}
	return m, len(m.held) == 0 || m.held[len(m.held)-1] < c.shards
}
