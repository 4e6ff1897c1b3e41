package locker

import (
	"encoding/base32"
	"encoding/binary"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

// ticket is a detached lock. Its text is ticketPrefix and then, in base 32,
//
//	mode SP minimum-hold-in-ms SP token SP key CRC-32
//
// where mode is -1 for a shared hold and otherwise the number of permits. The
// checksum tells a damaged ticket from a used one.
type ticket struct {
	key, token string
	mode       backend.Mode
	minHold    time.Duration
}

const ticketPrefix = "LOCKER1-"

var ticketEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

func (t *ticket) encode() string {
	mode := t.mode.Permits
	if t.mode.Shared {
		mode = -1
	}
	ms := (t.minHold + time.Millisecond - 1).Milliseconds()
	body := []byte(strconv.Itoa(mode) + " " + strconv.FormatInt(ms, 10) + " " + t.token + " " + t.key)
	return ticketPrefix + ticketEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
}

// parseTicket forgives a change of letter case and added white space. Its
// errors do not quote the ticket, which is a secret.
func parseTicket(text string) (*ticket, error) {
	text, ok := strings.CutPrefix(strings.ToUpper(strings.Join(strings.Fields(text), "")), ticketPrefix)
	if !ok {
		return nil, invalid("malformed ticket: it does not start with " + ticketPrefix)
	}
	damaged := invalid("malformed ticket: it was cut short or altered")
	raw, err := ticketEncoding.DecodeString(text)
	if err != nil || len(raw) < crc32.Size {
		return nil, damaged
	}
	body, sum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	fields := strings.SplitN(string(body), " ", 4)
	if binary.BigEndian.Uint32(sum) != crc32.ChecksumIEEE(body) || len(fields) != 4 {
		return nil, damaged
	}
	mode, modeErr := strconv.ParseInt(fields[0], 10, 32)
	ms, msErr := strconv.ParseInt(fields[1], 10, 64)
	if modeErr != nil || mode < -1 || msErr != nil || ms < 0 || ms > maxTTL.Milliseconds() ||
		!isToken(fields[2]) || validateKey(fields[3]) != nil {
		return nil, damaged
	}
	return &ticket{
		key:     fields[3],
		token:   fields[2],
		mode:    backend.Mode{Shared: mode < 0, Permits: int(max(mode, 0))},
		minHold: time.Duration(ms) * time.Millisecond,
	}, nil
}

// isToken reports whether s has the form that backends are promised.
func isToken(s string) bool {
	return s != "" && len(s) <= 64 && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
}
