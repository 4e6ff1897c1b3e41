package redistest

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
)

// A Sentinel is a master and its replicas under the watch of three sentinels,
// which give a master up after a second of silence.
type Sentinel struct {
	MasterName string    // the name by which clients ask for the master
	Servers    []*Server // the first master, then its replicas
	Sentinels  []*Server

	t testing.TB
}

// StartSentinel starts a master, its replicas and the sentinels, and waits
// until a failover could succeed. The arguments, as for [Start], go to the
// master and replicas; the sentinels themselves have no password.
func StartSentinel(t testing.TB, replicas int, args ...string) *Sentinel {
	t.Helper()
	master := Start(t, args...)
	s := &Sentinel{MasterName: "primary", Servers: []*Server{master}, t: t}
	for range replicas {
		s.Servers = append(s.Servers, master.StartReplica(args...))
	}
	for range 3 {
		s.Sentinels = append(s.Sentinels, newServer(t))
	}
	for _, sentinel := range s.Sentinels {
		sentinel.young = true // it keeps no locks
		sentinel.start([]string{"--sentinel"}, s.config(sentinel)...)
	}
	s.Settle()
	return s
}

// config names the other sentinels, which would take seconds to discover.
func (s *Sentinel) config(self *Server) []string {
	id := func(sentinel *Server) string { return fmt.Sprintf("%040d", sentinel.port.Number) }
	master := s.Servers[0]
	lines := []string{
		"sentinel myid " + id(self),
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 2", s.MasterName, master.port.Number),
		fmt.Sprintf("sentinel down-after-milliseconds %s 1000", s.MasterName),
		fmt.Sprintf("sentinel failover-timeout %s 3000", s.MasterName),
	}
	if master.Password != "" {
		lines = append(lines, fmt.Sprintf("sentinel auth-pass %s %s", s.MasterName, strconv.Quote(master.Password)))
	}
	for _, other := range s.Sentinels {
		if other != self {
			lines = append(lines, fmt.Sprintf("sentinel known-sentinel %s 127.0.0.1 %d %s", s.MasterName, other.port.Number, id(other)))
		}
	}
	return lines
}

// Addrs returns the sentinels' addresses.
func (s *Sentinel) Addrs() []string { return addrs(s.Sentinels) }

// Master waits until the running sentinels agree on a master that is neither
// killed nor frozen, and returns it.
func (s *Sentinel) Master() *Server {
	s.t.Helper()
	return s.masterOtherThan(nil)
}

// KillMaster kills the master, waits for the failover and returns the new
// master. The old one rejoins as a replica after [Server.Restart].
func (s *Sentinel) KillMaster() *Server {
	s.t.Helper()
	s.Master().Kill()
	return s.Master()
}

// Failover sends SENTINEL FAILOVER, waits for the failover and returns the new
// master. As in production, the old one goes on accepting writes, which will be
// lost, until the sentinels demote it some ten seconds later.
func (s *Sentinel) Failover() *Server {
	s.t.Helper()
	old := s.Master()
	await(s.t, "a sentinel to start a failover", func(ctx context.Context) error {
		return running(s.Sentinels)[0].Admin.Do(ctx, "SENTINEL", "FAILOVER", s.MasterName).Err()
	})
	return s.masterOtherThan(old)
}

// Settle waits until every running server but the master is its replica, in
// sync, and known as such to every running sentinel. Call it between failovers.
func (s *Sentinel) Settle() {
	s.t.Helper()
	master := s.Master()
	for _, replica := range running(s.Servers) {
		if replica == master {
			continue
		}
		master.WaitForReplica(replica)
		for _, sentinel := range running(s.Sentinels) {
			await(s.t, sentinel.Addr+" to see the replica "+replica.Addr, func(ctx context.Context) error {
				return s.checkSeen(ctx, sentinel, replica)
			})
		}
	}
}

func (s *Sentinel) checkSeen(ctx context.Context, sentinel, replica *Server) error {
	cmd := redis.NewMapStringStringSliceCmd(ctx, "SENTINEL", "REPLICAS", s.MasterName)
	if err := sentinel.Admin.Process(ctx, cmd); err != nil {
		return err
	}
	for _, seen := range cmd.Val() {
		if seen["name"] == replica.Addr && seen["flags"] == "slave" && seen["master-link-status"] == "ok" {
			return nil
		}
	}
	return fmt.Errorf("it sees %v", cmd.Val())
}

func (s *Sentinel) masterOtherThan(old *Server) *Server {
	s.t.Helper()
	var master *Server
	await(s.t, "the sentinels to agree on a master", func(ctx context.Context) (err error) {
		var agreed string
		for _, sentinel := range running(s.Sentinels) {
			reply, err := sentinel.Admin.Do(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.MasterName).StringSlice()
			if err != nil {
				return err
			}
			addr := net.JoinHostPort(reply[0], reply[1])
			if agreed != "" && addr != agreed {
				return fmt.Errorf("they name both %s and %s", agreed, addr)
			}
			agreed = addr
		}
		if master, err = runningAt(s.Servers, agreed); err == nil && master == old {
			return fmt.Errorf("it is still %s", agreed)
		}
		return err
	})
	return master
}
