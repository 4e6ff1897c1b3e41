package faultproxy

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
)

// A frame is a whole request, reply or push. For Redis that is one RESP value.
type frame struct {
	raw     []byte
	words   []string // the scalar elements, if the value is an aggregate
	kind    byte     // the type of a RESP value, or notification, or zero
	oneWay  bool     // a request that the server does not answer
	arrived time.Time
}

// readFrames sends what r carries to out, which it closes when r ends.
func readFrames(r io.Reader, out chan<- *frame) {
	defer close(out)
	stamped := &stampedReader{Reader: r}
	br := bufio.NewReaderSize(stamped, bufferSize)
	for {
		f := new(frame)
		if f.readValue(br, 0) != nil {
			return
		}
		f.kind, f.arrived = f.raw[0], stamped.last
		out <- f
	}
}

// stampedReader gives frames that came together one time of arrival, so that
// they also leave together.
type stampedReader struct {
	io.Reader
	last time.Time
}

func (r *stampedReader) Read(b []byte) (int, error) {
	n, err := r.Reader.Read(b)
	r.last = time.Now()
	return n, err
}

// readValue appends one value, nested depth levels deep, to f.
func (f *frame) readValue(r *bufio.Reader, depth int) error {
	line, err := r.ReadSlice('\n')
	if err != nil {
		return err
	}
	if len(line) < len("_\r\n") {
		return fmt.Errorf("not RESP: %q", line)
	}
	f.raw = append(f.raw, line...)
	kind, text := line[0], line[1:len(line)-2]

	switch kind {
	case '*', '>', '~', '%':
		n, err := strconv.Atoi(string(text))
		if kind == '%' {
			n *= 2
		}
		for ; n > 0 && err == nil; n-- {
			err = f.readValue(r, depth+1)
		}
		return err
	case '$', '=', '!':
		n, err := strconv.Atoi(string(text))
		if err != nil {
			return err
		}
		text = nil
		if n >= 0 {
			start := len(f.raw)
			f.raw = slices.Grow(f.raw, n+2)[:start+n+2]
			if _, err := io.ReadFull(r, f.raw[start:]); err != nil {
				return err
			}
			text = f.raw[start : start+n]
		}
	}
	if depth == 1 {
		f.words = append(f.words, string(text))
	}
	return nil
}
