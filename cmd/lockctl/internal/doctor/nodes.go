package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/cmd/lockctl/internal/reach"
	"github.com/locker/locker/internal/address"
)

// Redis is a deployment of Redis servers.
type Redis struct{ *address.Deployment }

// role is what a node is to the deployment.
type role string

const (
	master   role = "master" // it keeps locks
	replica  role = "replica"
	sentinel role = "sentinel"
	seed     role = "seed" // a Cluster's address that is not known to serve a slot
)

// node is one server of a Redis deployment, reached by itself.
type node struct {
	*redis.Client
	given redis.Options // from the command line; they serve for the nodes that it names too
	addr  string
	role  role
	info  map[string]string // INFO's fields; none if that is refused
	fault *fault            // why it cannot serve in its role, if it cannot
}

// fault says in the operator's terms what is wrong with a node.
type fault struct {
	cause string // it follows the node's address
	cure  string
	err   error // the client's own, if there is one
}

// Faults says which nodes cannot serve locks, and why.
func (d *Redis) Faults(ctx context.Context) []string {
	var causes []string
	for _, n := range d.survey(ctx) {
		if n.fault != nil && n.role != replica {
			causes = append(causes, strings.TrimSuffix(n.addr+" "+n.fault.cause+"; "+n.fault.cure, "; "))
		}
		if have, err := strconv.Atoi(n.info["connected_slaves"]); err == nil && n.role == master && have < d.Replicas {
			causes = append(causes, fmt.Sprintf("%s has %d replicas connected, and --replicas asks for %d", n.addr, have, d.Replicas))
		}
	}
	return causes
}

// survey examines the servers that are given, and then those that they name.
func (d *Redis) survey(ctx context.Context) []*node {
	servers := d.Servers
	// at returns a node that shares all but its address with like.
	at := func(m member, like redis.Options) *node {
		like.Network, like.Addr = "tcp", m.addr
		if like.TLSConfig != nil && (len(servers) > 1 || !d.Cluster) {
			like.TLSConfig = like.TLSConfig.Clone()
			like.TLSConfig.ServerName = ""
		}
		return d.newNode(like, m.role)
	}

	var nodes []*node
	for _, server := range servers {
		switch {
		case d.Sentinel != nil:
			nodes = append(nodes, at(member{server.Addr, sentinel}, *servers[0]))
		case d.Cluster:
			nodes = append(nodes, at(member{server.Addr, seed}, *servers[0]))
		default:
			nodes = append(nodes, d.newNode(*server, master))
		}
	}
	for done := 0; done < len(nodes); {
		fresh := nodes[done:]
		done = len(nodes)
		for i, named := range reach.InParallel(fresh, func(n *node) []member { return n.examine(ctx, d) }) {
			for _, m := range named {
				switch known := slices.IndexFunc(nodes, func(n *node) bool { return n.addr == m.addr }); {
				case known < 0:
					nodes = append(nodes, at(m, fresh[i].given))
				case nodes[known].role == seed || m.role == master:
					nodes[known].role = m.role
				}
			}
		}
	}
	return nodes
}

func (d *Redis) newNode(options redis.Options, r role) *node {
	given := options
	if r == sentinel {
		options.Username, options.Password, options.DB = "", d.SentinelPassword, 0
	}
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = address.AnswerTime, address.AnswerTime, address.AnswerTime
	options.DialerRetries, options.MaxRetries = address.DialAttempts, -1
	return &node{Client: redis.NewClient(&options), given: given, addr: options.Addr, role: r}
}

// member is a node as another describes it.
type member struct {
	addr string
	role role
}

// examine fills in the node's info or fault, and returns the nodes that it names.
func (n *node) examine(ctx context.Context, d *Redis) []member {
	if err := n.Ping(ctx).Err(); err != nil && !strings.Contains(err.Error(), "NOPERM") {
		n.fault = n.faultOf(err)
		return nil
	}
	n.info = map[string]string{}
	for line := range strings.Lines(n.Info(ctx).Val()) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			n.info[name] = value
		}
	}

	mode := cmp.Or(n.info["redis_mode"], n.info["server_mode"]) // the second is Valkey's
	switch {
	case mode == "sentinel" && n.role != sentinel:
		n.fault = &fault{cause: "is a sentinel", cure: "give --sentinel with its master's name; " + n.watches()}
	case n.role == sentinel && mode != "sentinel" && mode != "":
		n.fault = &fault{cause: "is not a sentinel", cure: "give the sentinels' addresses, or leave out --sentinel"}
	case n.role == sentinel:
		return n.watched(ctx, *d.Sentinel)
	case n.role == seed && mode == "standalone":
		n.fault = &fault{cause: "is not a node of a Cluster", cure: "leave out --cluster"}
	case n.role == seed:
		return n.serving(ctx)
	case n.role == master && n.info["role"] == "slave":
		n.fault = &fault{cause: "is a replica of " + net.JoinHostPort(n.info["master_host"], n.info["master_port"]), cure: "use the master"}
	case d.Sentinel == nil && !d.Cluster:
		return n.replicas()
	}
	return nil
}

// replicas returns those that a node's INFO names.
func (n *node) replicas() (members []member) {
	for i := 0; ; i++ {
		match := replicaAddress.FindStringSubmatch(n.info[fmt.Sprint("slave", i)])
		if match == nil {
			return members
		}
		members = append(members, member{net.JoinHostPort(match[1], match[2]), replica})
	}
}

var replicaAddress = regexp.MustCompile(`^ip=([^,]+),port=(\d+)`)

// faultOf explains the error of a node's first command. Neither side says so when
// only one of them speaks TLS.
func (n *node) faultOf(err error) *fault {
	text, options := err.Error(), n.Options()
	secure := options.TLSConfig != nil
	password := "give --password-file, or put it in the address, as in redis://:PASSWORD@HOST"
	if n.role == sentinel {
		password = "set " + reach.SentinelPasswordVariable
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	netErr, _ := errors.AsType[net.Error](err)
	silent := netErr != nil && netErr.Timeout()
	closed := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case strings.Contains(text, "NOAUTH"):
		return &fault{"requires a password", password, err}
	case strings.Contains(text, "WRONGPASS"):
		return &fault{"rejects the user name or the password", "", err}
	case untrusted:
		return &fault{"has a certificate that is not trusted", "check the host's name, or give --cacert", err}
	case secure && len(options.TLSConfig.Certificates) == 0 && (closed || strings.Contains(text, "certificate")):
		return &fault{"closes the connection", "if it requires a client certificate, give --cert", err}
	case silent && secure:
		return &fault{"does not answer", "if it has no TLS, use redis://", err}
	case silent:
		return &fault{"does not answer", "", err}
	case closed && !secure:
		return &fault{"closes the connection", "if it requires TLS, use rediss://", err}
	case errors.As(err, new(redis.Error)):
		return &fault{"refuses commands", "", err}
	}
	return &fault{"cannot be reached", "", err}
}

// watches names a sentinel's masters.
func (n *node) watches() string {
	var names []string
	for i := 0; n.info[fmt.Sprint("master", i)] != ""; i++ {
		name, _, _ := strings.Cut(strings.TrimPrefix(n.info[fmt.Sprint("master", i)], "name="), ",")
		names = append(names, fmt.Sprintf("%q", name))
	}
	return "it watches " + cmp.Or(strings.Join(names, ", "), "none")
}

// watched returns a sentinel's master, and that master's replicas.
func (n *node) watched(ctx context.Context, name string) []member {
	addr, err := n.Do(ctx, "sentinel", "get-master-addr-by-name", name).StringSlice()
	switch {
	case errors.Is(err, redis.Nil) || err == nil && len(addr) != 2:
		n.fault = &fault{cause: fmt.Sprintf("is a sentinel with no master named %q", name), cure: n.watches()}
		return nil
	case err != nil:
		n.fault = n.faultOf(err)
		return nil
	}
	members := []member{{net.JoinHostPort(addr[0], addr[1]), master}}
	replicas := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", name)
	_ = n.Process(ctx, replicas) // the master is still worth a look
	for _, r := range replicas.Val() {
		members = append(members, member{net.JoinHostPort(r["ip"], r["port"]), replica})
	}
	return members
}

// serving returns the nodes that serve a Cluster's slots.
func (n *node) serving(ctx context.Context) (members []member) {
	slots, err := n.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS.
	if err != nil {
		n.fault = &fault{"does not tell of its Cluster", "allow CLUSTER SLOTS, or leave out --cluster", err}
	}
	ownHost, _, _ := net.SplitHostPort(n.addr)
	for _, slot := range slots {
		r := master // it comes first
		for _, server := range slot.Nodes {
			host, port, _ := net.SplitHostPort(server.Addr)
			members = append(members, member{net.JoinHostPort(cmp.Or(host, ownHost), port), r})
			r = replica
		}
	}
	return members
}

// setting returns a value from CONFIG GET, or "" if the server does not tell.
func (n *node) setting(ctx context.Context, name string) string {
	return n.ConfigGet(ctx, name).Val()[name]
}
