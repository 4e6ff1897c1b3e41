package faultproxy

import (
	"bufio"
	"encoding/binary"
	"io"
	"sync/atomic"
	"testing"
	"time"
)

// The first bytes of MySQL's commands.
const (
	comQuit         = 0x01
	comQuery        = 0x03
	comStmtExecute  = 0x17
	comSendLongData = 0x18
	comStmtClose    = 0x19
)

// The first bytes of the packets that can end one of MySQL's results.
const (
	okPacket  = 0x00
	eofPacket = 0xfe
	errPacket = 0xff
)

const (
	packetHeader = 4         // three bytes of length, and a sequence number
	fullPayload  = 1<<24 - 1 // a payload of this length goes on in the next packet
	eofLength    = 5         // a longer payload that starts with eofPacket has the layout of an OK
	moreResults  = 0x0008    // a flag in the status that ends a result
)

// StartMySQL is [Start] for a MySQL or MariaDB server. A request is one command, whose
// payload is its only argument, and the reply is all of its results. The client must wait
// for each reply before its next command, and use no compression and no LOAD DATA LOCAL.
func StartMySQL(t testing.TB, target string) *Proxy {
	t.Helper()
	return start(t, target, func() protocol {
		c := new(mysqlConn)
		return protocol{c.readRequests, c.readReplies}
	})
}

// A mysqlConn reads both directions of a connection, since the layout of a reply
// depends on the command that it answers.
type mysqlConn struct {
	expectsResults atomic.Bool // the latest command runs SQL
}

func (c *mysqlConn) readRequests(r io.Reader, out chan<- *frame) {
	defer close(out)
	br := bufio.NewReaderSize(r, bufferSize)
	for {
		f := new(frame)
		payload, err := f.readPacket(br)
		if err != nil {
			return
		}
		sequence := f.raw[packetHeader-1]
		switch {
		case sequence != 0 || len(payload) == 0: // only a command starts a sequence
			f.words = []string{"LOGIN"}
		case payload[0] == comQuit || payload[0] == comSendLongData || payload[0] == comStmtClose:
			f.words, f.oneWay = []string{"ONEWAY"}, true
		default:
			f.words = []string{statement, string(payload)}
			c.expectsResults.Store(payload[0] == comQuery || payload[0] == comStmtExecute)
		}
		f.arrived = time.Now()
		out <- f
	}
}

// readReplies makes one frame of all the results of a command that runs SQL, so that a
// rule on the reply fires only when the server has finished. Any other command is done by
// its reply's first packet. The packets after that are frames that answer nothing.
func (c *mysqlConn) readReplies(r io.Reader, out chan<- *frame) {
	defer close(out)
	br := bufio.NewReaderSize(r, bufferSize)
	for {
		if _, err := br.Peek(1); err != nil {
			return
		}
		f := new(frame)
		var err error
		if c.expectsResults.Load() {
			err = f.readResults(br)
		} else {
			_, err = f.readPacket(br)
		}
		if err != nil {
			return
		}
		f.arrived = time.Now()
		out <- f
	}
}

// readResults appends results to f until one says that it is the last.
func (f *frame) readResults(r *bufio.Reader) error {
	for {
		end, err := f.readResult(r)
		if err != nil || end[0] == errPacket || status(end)&moreResults == 0 {
			return err
		}
	}
}

// readResult appends one result to f, and returns the payload that ends it. A result is
// an OK, or an error, or columns and rows that end with an EOF or an error.
func (f *frame) readResult(r *bufio.Reader) (end []byte, err error) {
	first, err := f.readPacket(r)
	if err != nil || first[0] == okPacket || first[0] == errPacket {
		return first, err
	}
	for pastColumns := false; ; {
		payload, err := f.readPacket(r)
		switch {
		case err != nil || payload[0] == errPacket:
			return payload, err
		case payload[0] != eofPacket || len(payload) == fullPayload: // a column or a row
		case len(payload) == eofLength && !pastColumns:
			// A client that gets this short kind of EOF gets one after the columns too.
			pastColumns = true
		default:
			return payload, nil
		}
	}
}

// status returns the server's flags from an OK or an EOF.
func status(end []byte) uint16 {
	if end[0] == eofPacket && len(end) == eofLength {
		return binary.LittleEndian.Uint16(end[3:]) // after the number of warnings
	}
	affectedRows := end[1:]
	insertID := skipInteger(affectedRows)
	return binary.LittleEndian.Uint16(skipInteger(insertID))
}

// skipInteger returns what follows a length-encoded integer.
func skipInteger(b []byte) []byte {
	switch b[0] {
	case 0xfc:
		return b[3:]
	case 0xfd:
		return b[4:]
	case 0xfe:
		return b[9:]
	}
	return b[1:]
}

// readPacket appends a packet to f, with any that continue it, and returns the first one's payload.
func (f *frame) readPacket(r *bufio.Reader) (payload []byte, err error) {
	header, err := r.Peek(packetHeader)
	if err != nil {
		return nil, err
	}
	packet := make([]byte, packetHeader+binary.LittleEndian.Uint32(header)&fullPayload)
	if _, err = io.ReadFull(r, packet); err != nil {
		return nil, err
	}
	f.raw, payload = append(f.raw, packet...), packet[packetHeader:]
	if len(payload) == fullPayload {
		_, err = f.readPacket(r)
	}
	return payload, err
}
