package address

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
)

// dialAnswering returns a connection on which a Redis server has answered. The
// kernel accepts connections for a server that is frozen.
func dialAnswering(ctx context.Context, addr string, secure *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, AnswerTime)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if secure != nil {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	conn, err := dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}

	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if _, err = io.WriteString(conn, "*1\r\n$4\r\nPING\r\n"); err == nil {
		_, err = bufio.NewReader(conn).ReadSlice('\n') // NOAUTH is an answer too
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: conn.RemoteAddr(), Err: err}
	}
	return conn, nil
}

// firstToAnswer narrows addrs to the first that answers, if any does.
func firstToAnswer(ctx context.Context, addrs []string, secure *tls.Config) []string {
	if len(addrs) == 1 {
		return addrs
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan []string, len(addrs))
	for _, addr := range addrs {
		go func() {
			conn, err := dialAnswering(ctx, addr, secure)
			if err != nil {
				answers <- nil
				return
			}
			conn.Close()
			answers <- []string{addr}
		}()
	}
	for range addrs {
		if first := <-answers; first != nil {
			return first
		}
	}
	return addrs
}
