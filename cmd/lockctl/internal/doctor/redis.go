package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/locker/locker/cmd/lockctl/internal/reach"
)

const askProvider = "look it up in the service's console, or run doctor as a user who may call INFO and CONFIG GET"

// check judges each node's settings, and how the nodes fit together.
func (d *Redis) check(ctx context.Context, guard safeguard) []finding {
	nodes := d.survey(ctx)
	findings := slices.Concat(reach.InParallel(nodes, func(n *node) []finding {
		found := d.checkNode(ctx, n, guard)
		for i := range found {
			found[i].Node = n.addr
		}
		return found
	})...)

	var masters []string
	byID := map[string]string{}
	for _, n := range nodes {
		if n.role != master {
			continue
		}
		masters = append(masters, n.addr)
		id := n.info["run_id"]
		if twin := byID[id]; d.Quorum && id != "" && twin != "" {
			findings = append(findings, finding{broken, "quorum", n.addr, "it is the same server as " + twin, "give independent servers"})
		}
		byID[id] = n.addr
	}
	if d.Sentinel != nil && len(masters) > 1 {
		findings = append(findings, finding{
			Status: broken, Check: "sentinels", Detail: "they name different masters: " + strings.Join(masters, ", "),
			Advice: "unless a failover is under way, make all sentinels watch the same group",
		})
	}
	return findings
}

func (d *Redis) checkNode(ctx context.Context, n *node, guard safeguard) []finding {
	if n.fault != nil {
		found := finding{Status: risky, Check: "node", Detail: fmt.Sprintf("the %s %s", n.role, n.fault.cause), Advice: n.fault.cure}
		if n.fault.err != nil {
			found.Detail += ": " + n.fault.err.Error()
		}
		if n.role == master && !d.Quorum {
			found.Status = broken
		}
		return []finding{found}
	}

	findings := []finding{{Check: "node", Detail: fmt.Sprintf("the %s answers", n.role)}}
	switch n.role {
	case sentinel:
		return append(findings, n.checkSentinel(ctx, *d.Sentinel, guard.ttl)...)
	case seed:
		return findings
	case master, replica: // a replica may be the next master
	}

	keepsEvicted, sees := guard.delay > 0, false
	if guard.delay > 0 {
		detection := n.checkDetection(ctx)
		findings, sees = append(findings, detection), detection.Status == sound
	}
	if !sees {
		guard.delay = 0
	}
	findings = append(findings, n.checkEviction(ctx, keepsEvicted, sees))
	if n.role == replica {
		return findings
	}
	findings = append(findings, n.checkPersistence(ctx, guard), n.checkReplicas(d.Replicas, d.Quorum, guard))
	if d.Cluster && n.info["connected_slaves"] != "0" {
		findings = append(findings, checkFailover("cluster-node-timeout", n.setting(ctx, "cluster-node-timeout"), guard.ttl))
	}
	return findings
}

// checkEviction prefers INFO, which hosted services allow where they refuse CONFIG.
//
// keepsEvicted says that the store keeps an evicted key taken, which works under volatile-*.
// sees says that the store can read the policy, and so refuses a server with allkeys-*.
func (n *node) checkEviction(ctx context.Context, keepsEvicted, sees bool) finding {
	policy, limit := n.info["maxmemory_policy"], n.info["maxmemory"]
	if policy == "" {
		policy, limit = n.setting(ctx, "maxmemory-policy"), n.setting(ctx, "maxmemory")
	}
	used, _ := strconv.ParseFloat(n.info["used_memory"], 64) // if it is not known, nothing looks full
	most, _ := strconv.ParseFloat(limit, 64)

	const cure = "set maxmemory-policy noeviction, or keep locks on a server that is not a cache"
	f := finding{Check: "eviction", Detail: "maxmemory-policy is " + policy}
	switch allKeys := strings.HasPrefix(policy, "allkeys"); {
	case policy == "":
		f.Status, f.Detail, f.Advice = unknown, "the server does not tell its maxmemory-policy, which should be noeviction", askProvider
	case policy == "noeviction":
		if most > 0 && used > 0.9*most {
			f.Status, f.Advice = risky, "raise maxmemory, or delete data"
			f.Detail += fmt.Sprintf(", and memory is %.0f%% full; a full server refuses new locks", 100*used/most)
		}
	case limit == "0" && allKeys && sees:
		f.Status, f.Detail, f.Advice = risky, f.Detail+", so every lock is refused once maxmemory is set", cure
	case limit == "0":
		f.Status, f.Detail, f.Advice = risky, f.Detail+", so held locks can be evicted once maxmemory is set", cure
	case allKeys && sees:
		f.Status, f.Detail, f.Advice = broken, f.Detail+", so every lock is refused while it is a master", cure
	case !allKeys && keepsEvicted:
		f.Status, f.Advice = risky, cure
		f.Detail += ", so other writes can evict a held lock; its holder is told and the key stays taken, but --once can run again"
	default:
		f.Status, f.Detail, f.Advice = broken, f.Detail+", so other writes can evict a held lock, which is then granted again", cure
	}
	return f
}

func (n *node) checkPersistence(ctx context.Context, guard safeguard) finding {
	logged := cmp.Or(n.info["aof_enabled"], n.setting(ctx, "appendonly"))
	const check, cure = "persistence", "set appendonly yes and appendfsync always"
	switch sync := n.setting(ctx, "appendfsync"); {
	case logged == "0" || logged == "no":
		return guard.warn(check, "appendonly is off, so a restart forgets held locks", cure)
	case logged == "" || sync == "":
		return finding{Status: unknown, Check: check, Detail: "the server does not tell whether every write reaches the disk", Advice: askProvider}
	case sync != "always":
		return guard.warn(check, "appendfsync is "+sync+", so a crash can forget the latest locks", cure)
	case n.setting(ctx, "no-appendfsync-on-rewrite") == "yes":
		return guard.warn(check, "no-appendfsync-on-rewrite is on, so a crash during a save or a rewrite can forget the latest locks",
			"set no-appendfsync-on-rewrite no")
	}
	return finding{Check: check, Detail: "every write reaches the disk"}
}

// checkReplicas compares the replicas that a master has with those that must confirm.
func (n *node) checkReplicas(confirming int, inQuorum bool, guard safeguard) finding {
	have, err := strconv.Atoi(n.info["connected_slaves"])
	f := finding{Check: "replicas", Detail: fmt.Sprintf("%d connected, and %d must confirm", have, confirming)}
	switch {
	case err != nil:
		f.Status, f.Detail, f.Advice = unknown, "the server does not tell of its replicas", askProvider
	case have < confirming:
		f.Status, f.Detail, f.Advice = broken, f.Detail+", so no grant counts", "bring the replicas back, or lower --replicas"
	case have > confirming:
		if confirming > 0 {
			guard.delay = 0 // the store trusts the replicas, and has no delay after a failover
		}
		if inQuorum {
			return guard.warn(f.Check, f.Detail+", so a failover can forget held locks", "do not let a quorum's servers fail over")
		}
		return guard.warn(f.Check, f.Detail+", so a master that is cut off goes on granting, and a failover can forget held locks",
			fmt.Sprintf("give --replicas %d, and redisstore.WithReplicas(%[1]d) in Go", have))
	}
	return f
}

func (n *node) checkSentinel(ctx context.Context, name string, ttl time.Duration) []finding {
	votes := finding{Check: "sentinels", Detail: "enough of them are up for a failover"}
	switch err := n.Do(ctx, "sentinel", "ckquorum", name).Err(); {
	case err != nil && strings.HasPrefix(err.Error(), "NOQUORUM"):
		votes.Status, votes.Detail, votes.Advice = risky, err.Error(), "bring the other sentinels back"
	case err != nil:
		votes.Status, votes.Detail = unknown, err.Error()
	}
	group := redis.NewMapStringStringCmd(ctx, "sentinel", "master", name)
	_ = n.Process(ctx, group) // the setting is then unknown
	const setting = "down-after-milliseconds"
	return []finding{votes, checkFailover(setting, group.Val()[setting], ttl)}
}

// checkFailover judges the setting that says how long a master may be silent. A
// holder survives an outage of a little over half its TTL.
func checkFailover(setting, value string, ttl time.Duration) finding {
	silence, err := time.ParseDuration(value + "ms")
	if err != nil {
		return finding{Status: unknown, Check: "failover", Detail: "the server does not tell its " + setting, Advice: askProvider}
	}
	const election = 2 * time.Second
	f := finding{Check: "failover", Detail: fmt.Sprintf("%s is %v, against a TTL of %v", setting, silence, ttl)}
	if least := 2 * (silence + election); ttl < least {
		f.Status, f.Detail = risky, f.Detail+", so holders can lose their locks in a failover"
		f.Advice = fmt.Sprintf("use a TTL of at least %v, or lower %s", least, setting)
	}
	return f
}
