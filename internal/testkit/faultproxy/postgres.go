package faultproxy

import (
	"bufio"
	"encoding/binary"
	"io"
	"testing"
	"time"
)

// The types of PostgreSQL's messages that end a frame. RESP uses none of them.
const (
	simpleQuery   = 'Q'
	syncRequest   = 'S'
	terminate     = 'X'
	readyForQuery = 'Z'
	notification  = 'A'
)

// StartPostgres is [Start] for a PostgreSQL server that asks for no password.
// A request is all that a client sends for one ReadyForQuery, and a notification
// counts as a published message.
func StartPostgres(t testing.TB, target string) *Proxy {
	t.Helper()
	return start(t, target, func() protocol { return protocol{readPostgresRequests, readPostgresReplies} })
}

func readPostgresRequests(r io.Reader, out chan<- *frame) {
	defer close(out)
	br := bufio.NewReaderSize(r, bufferSize)
	startup, err := readMessage(br, 0)
	if err != nil {
		return
	}
	out <- &frame{raw: startup, words: []string{"STARTUP"}, arrived: time.Now()}
	for raw := []byte(nil); ; {
		message, err := readMessage(br, 1)
		if err != nil {
			return
		}
		raw = append(raw, message...)
		switch message[0] {
		case simpleQuery, syncRequest, terminate:
			out <- &frame{raw: raw, words: []string{statement}, arrived: time.Now()}
			raw = nil
		}
	}
}

func readPostgresReplies(r io.Reader, out chan<- *frame) {
	defer close(out)
	br := bufio.NewReaderSize(r, bufferSize)
	for raw := []byte(nil); ; {
		message, err := readMessage(br, 1)
		switch {
		case err != nil:
			if raw != nil { // a fatal error
				out <- &frame{raw: raw, arrived: time.Now()}
			}
			return
		case message[0] == notification:
			out <- &frame{raw: message, kind: notification, arrived: time.Now()}
		case message[0] == readyForQuery:
			out <- &frame{raw: append(raw, message...), arrived: time.Now()}
			raw = nil
		default:
			raw = append(raw, message...)
		}
	}
}

// readMessage reads one message. typeBytes is how many bytes come before its length: 0 for
// the startup message, and 1 for all others.
func readMessage(r *bufio.Reader, typeBytes int) ([]byte, error) {
	header, err := r.Peek(typeBytes + 4)
	if err != nil {
		return nil, err
	}
	message := make([]byte, typeBytes+max(4, int(binary.BigEndian.Uint32(header[typeBytes:]))))
	_, err = io.ReadFull(r, message)
	return message, err
}
