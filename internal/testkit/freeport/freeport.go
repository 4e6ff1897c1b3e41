// Package freeport reserves loopback ports for test servers that stop and
// come back on the same address.
//
// Listening on port 0 will not do for those: once the server stops, the kernel
// may give its port to any outgoing connection. So ports come from below the
// ephemeral range, and a UDP socket with the same number, held for the whole
// reservation, keeps other test processes away while the TCP port is idle.
package freeport

import (
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"strconv"
	"syscall"
)

// Redis Cluster also listens on its port plus busOffset. Those ports lie above
// all that are handed out, and still below Linux's ephemeral range (32768 on).
const (
	first     = 12000
	busOffset = 10000
	attempts  = 100
)

// A Port is a reserved TCP port on 127.0.0.1.
type Port struct {
	Number int
	claim  net.PacketConn
}

// Reserve returns a free port whose Redis Cluster bus port is free too.
func Reserve() (*Port, error) {
	var err error
	for range attempts {
		p := &Port{Number: first + rand.IntN(busOffset)}
		if p.claim, err = net.ListenPacket("udp", p.Addr()); err != nil {
			continue
		}
		if err = checkFree(p.Number, p.Number+busOffset); err == nil {
			return p, nil
		}
		p.Release()
	}
	return nil, fmt.Errorf("no free port in %d attempts: %w", attempts, err)
}

// Addr returns the port as "127.0.0.1:number".
func (p *Port) Addr() string { return addr(p.Number) }

// Release ends the reservation.
func (p *Port) Release() { _ = p.claim.Close() }

func checkFree(numbers ...int) error {
	// A child that was forked meanwhile would keep the listener open until its
	// exec. On other systems Listen may take this lock itself.
	if runtime.GOOS == "linux" {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	for _, n := range numbers {
		ln, err := net.Listen("tcp", addr(n))
		if err != nil {
			return err
		}
		_ = ln.Close()
	}
	return nil
}

func addr(number int) string { return "127.0.0.1:" + strconv.Itoa(number) }
