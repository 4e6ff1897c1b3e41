package sqlstore

import (
	"encoding/base64"
	"encoding/hex"
	"strconv"
)

// jsonRows is a list for one of MySQL's procedures: an array of arrays. Its strings are all
// hex or base64, so that no character set or escape comes into it.
type jsonRows struct{ text []byte }

// row starts a row.
func (j *jsonRows) row() *jsonRows {
	if j.text == nil {
		j.text = append(make([]byte, 0, 512), "[["...)
	} else {
		j.text = append(j.text[:len(j.text)-1], "],["...)
	}
	return j
}

// Each column ends with a comma, which the end of its row replaces.

func (j *jsonRows) int(n int64) *jsonRows {
	j.text = append(strconv.AppendInt(j.text, n, 10), ',')
	return j
}

func (j *jsonRows) bool(b bool) *jsonRows {
	if b {
		return j.int(1)
	}
	return j.int(0)
}

func (j *jsonRows) quoted(encode func(dst, src []byte) []byte, raw []byte) *jsonRows {
	j.text = append(encode(append(j.text, '"'), raw), `",`...)
	return j
}

func (j *jsonRows) hash(h *hash) *jsonRows { return j.quoted(hex.AppendEncode, h[:]) }
func (j *jsonRows) hex(s string) *jsonRows { return j.quoted(hex.AppendEncode, []byte(s)) }
func (j *jsonRows) base64(s string) *jsonRows {
	return j.quoted(base64.StdEncoding.AppendEncode, []byte(s))
}

// arg returns the list as a parameter, which is null if the list is empty.
func (j *jsonRows) arg() *string {
	if j.text == nil {
		return nil
	}
	return new(string(j.text[:len(j.text)-1]) + "]]")
}
