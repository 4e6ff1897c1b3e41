// Package ticket is the stored format of a detached lock.
package ticket

import (
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

// Ticket is a detached lock. Its text is prefix and then, in base 32,
//
//	mode SP minimum-hold-in-ms SP token SP key CRC-32
//
// where mode is -1 for a shared hold and otherwise the number of permits. The minimum
// hold has a "+" sign if the holder is anonymous, and older releases read that as a plain
// number. The checksum tells a damaged ticket from a used one.
type Ticket struct {
	Key, Token string
	Mode       backend.Mode
	MinHold    time.Duration
	// Anonymous means that the holder gave no metadata, so the lease names its process.
	Anonymous bool
}

const prefix = "LOCKER1-"

// ErrDamaged is the error for text that has a ticket's prefix, but is not a valid ticket.
var ErrDamaged = fmt.Errorf("%w: malformed ticket: it was cut short or altered", backend.ErrInvalid)

var encoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// Encode returns the text of the ticket, which is a secret.
func (t Ticket) Encode() string {
	mode := t.Mode.Permits
	if t.Mode.Shared {
		mode = -1
	}
	ms := strconv.FormatInt((t.MinHold + time.Millisecond - 1).Milliseconds(), 10)
	if t.Anonymous {
		ms = "+" + ms
	}
	body := []byte(strconv.Itoa(mode) + " " + ms + " " + t.Token + " " + t.Key)
	return prefix + encoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
}

// Parse decodes a ticket. It forgives a change of letter case and added white space. Its
// errors do not quote the ticket, which is a secret.
func Parse(text string) (Ticket, error) {
	text, ok := strings.CutPrefix(strings.ToUpper(strings.Join(strings.Fields(text), "")), prefix)
	if !ok {
		return Ticket{}, fmt.Errorf("%w: malformed ticket: it does not start with %s", backend.ErrInvalid, prefix)
	}
	raw, err := encoding.DecodeString(text)
	if err != nil || len(raw) < crc32.Size {
		return Ticket{}, ErrDamaged
	}
	body, sum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	fields := strings.SplitN(string(body), " ", 4)
	if binary.BigEndian.Uint32(sum) != crc32.ChecksumIEEE(body) || len(fields) != 4 {
		return Ticket{}, ErrDamaged
	}
	mode, modeErr := strconv.ParseInt(fields[0], 10, 32)
	ms, msErr := strconv.ParseInt(fields[1], 10, 64)
	if modeErr != nil || mode < -1 || msErr != nil || ms < 0 || ms > time.Duration(math.MaxInt64).Milliseconds() || !isToken(fields[2]) {
		return Ticket{}, ErrDamaged
	}
	return Ticket{
		Key:     fields[3],
		Token:   fields[2],
		Mode:    backend.Mode{Shared: mode < 0, Permits: int(max(mode, 0))},
		MinHold: time.Duration(ms) * time.Millisecond,

		Anonymous: strings.HasPrefix(fields[1], "+"),
	}, nil
}

// isToken reports whether s has the form that backends are promised.
func isToken(s string) bool {
	return s != "" && len(s) <= 64 && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
}
