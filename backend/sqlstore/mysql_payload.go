package sqlstore

import "strconv"

// payload is the lists for one of MySQL's procedures. Their strings are all in bytes.
type payload struct {
	bytes []byte
	at    int // where the latest row's strings start. SQL counts from 1.
}

// list is a JSON array of rows of numbers.
type list struct {
	payload *payload
	json    []byte // each number is followed by a comma, which the end of its row replaces
}

func (p *payload) list() *list { return &list{payload: p} }

// row starts a row. Its first number is the position at which its strings start.
func (l *list) row() *list {
	l.payload.at = len(l.payload.bytes) + 1
	return l.sameStrings()
}

// sameStrings starts a row that has the strings of the latest row, of any list.
func (l *list) sameStrings() *list {
	if l.json == nil {
		l.json = append(make([]byte, 0, 512), "[["...)
	} else {
		l.json = append(l.json[:len(l.json)-1], "],["...)
	}
	return l.int(int64(l.payload.at))
}

// hash adds a string whose size is known.
func (l *list) hash(h *hash) *list {
	l.payload.bytes = append(l.payload.bytes, h[:]...)
	return l
}

// text adds a string, and its size as a number.
func (l *list) text(s string) *list {
	l.payload.bytes = append(l.payload.bytes, s...)
	return l.int(int64(len(s)))
}

func (l *list) int(n int64) *list {
	l.json = append(strconv.AppendInt(l.json, n, 10), ',')
	return l
}

// bool adds flags as one number, with the first as its lowest bit.
func (l *list) bool(flags ...bool) *list {
	var bits int64
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	return l.int(bits)
}

// arg returns the list as a parameter, which is null if the list is empty.
func (l *list) arg() *string {
	if l.json == nil {
		return nil
	}
	return new(string(l.json[:len(l.json)-1]) + "]]")
}
