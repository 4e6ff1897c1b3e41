package faultproxy

import (
	"bufio"
	"context"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Route picks the server for a script, as an index, from the keys that the script
// declares. If it returns an error, the client gets that in place of a reply. It may
// be called from several goroutines at once.
type Route func(keys []string) (server int, err error)

// StartRouter starts a proxy that puts several Redis servers behind one address,
// which it returns. Scripts go where route says. Other commands go to every server,
// so that a handshake reaches them all, and the last one answers. Like twemproxy, it
// has no pub/sub. It stops when the test ends.
func StartRouter(t testing.TB, route Route, servers ...string) (addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { serveRouted(ctx, client, route, servers) })
		}
	})
	return listener.Addr().String()
}

// serveRouted answers one client's requests in turn, until a connection fails.
func serveRouted(ctx context.Context, client net.Conn, route Route, addrs []string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	var servers []upstream
	for _, addr := range addrs {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		servers = append(servers, upstream{conn, bufio.NewReader(conn)})
	}

	for requests := bufio.NewReader(client); ; {
		request := new(frame)
		if request.readValue(requests, 0) != nil {
			return
		}
		reply, err := routeRequest(request, route, servers)
		if err != nil {
			return
		}
		if _, err := client.Write(reply); err != nil {
			return
		}
	}
}

// routeRequest returns the reply to request.
func routeRequest(request *frame, route Route, servers []upstream) (reply []byte, err error) {
	switch cmd := Command(request.words); {
	case Named("SUBSCRIBE")(cmd):
		return []byte("-ERR unknown command 'SUBSCRIBE'\r\n"), nil
	case Script()(cmd):
		n, _ := strconv.Atoi(cmd[2])
		i, refusal := route(cmd[3 : 3+n])
		if refusal != nil {
			return []byte("-" + refusal.Error() + "\r\n"), nil
		}
		servers = servers[i : i+1]
	}
	for _, server := range servers {
		if reply, err = server.ask(request); err != nil {
			return nil, err
		}
	}
	return reply, nil
}

// upstream is a router's connection to one server.
type upstream struct {
	conn    net.Conn
	replies *bufio.Reader
}

func (u upstream) ask(request *frame) ([]byte, error) {
	if _, err := u.conn.Write(request.raw); err != nil {
		return nil, err
	}
	reply := new(frame)
	err := reply.readValue(u.replies, 0)
	return reply.raw, err
}
