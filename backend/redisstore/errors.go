package redisstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// A class is a kind of failure of a server or a client.
type class struct {
	// mark is ErrRefused if no retry can mend the failure, and ErrNotApplied if
	// it may pass and nothing was changed.
	mark  error
	match func(error) bool
	cure  string
}

// errLogin is the mark of a refusal that may pass if the store has logged in before.
var errLogin = fmt.Errorf("%w", backend.ErrRefused)

// classes has every failure that we know. The first that matches applies. Any
// other may pass, and its request may have run.
//
// Each client has its own type for a server's error, and wraps it in its own
// way, so those are told apart by their text. A failure is taken to be harmless
// only by its code, which no key that a server echoes can imitate.
var classes = []class{
	// Who we are
	{errLogin, says("WRONGPASS ", "invalid password", "without any password configured"), "check the user name and password"},
	// A server says the second in place of NOAUTH, for a command of over ten words.
	{errLogin, says("NOAUTH ", "Protocol error: unauthenticated"), "the server needs a password"},
	{backend.ErrRefused, says("NOPERM ", "user executing the script can't", "ACL failure in script"), "give the user the least ACL of docs/deployment.md"},
	{backend.ErrRefused, code("DENIED "), "the server is in protected mode, so give it a password"},

	// What the server is
	{backend.ErrRefused, says("unknown command", "unknown Redis command", "not allowed from script", "scripting support disabled", "could not find scripting engine"),
		"locks need scripts and the commands of the least ACL, on a server and not a sentinel"},
	{backend.ErrRefused, says("DB index is out of range", "SELECT is not allowed in cluster mode"), "use database 0"},
	{backend.ErrRefused, says("cluster support disabled"), "the server is no Cluster, so use a plain client"},
	{backend.ErrRefused, says("NOPROTO ", "DisableCache must be true"), "set the client to RESP2, with no client-side cache"},
	{backend.ErrRefused, says("bad lua script"), "turn off the proxy's check of scripts, or connect to the nodes behind it"},
	{backend.ErrRefused, isCrossSlot, ""}, // the cure depends on the store
	{backend.ErrRefused, says("Protocol error: invalid bulk length"), "raise the server's proto-max-bulk-len"},

	// What it holds
	{backend.ErrRefused, says("fence counter has reached"), "a MinFence was too large, so delete the counter once no resource remembers such a fence"},
	{backend.ErrRefused, says("WRONGTYPE "), "another program has written under " + backend.ReservedPrefix + ", so delete its key"},

	// How we reach it. The server's alerts have no exported type.
	{errLogin, is[*tls.CertificateVerificationError], "give the client the server's CA and name"},
	{errLogin, says("tls: certificate required", "tls: bad certificate", "tls: unknown certificate", "tls: expired certificate",
		"tls: revoked certificate", "tls: unsupported certificate"), "give the client a certificate that the server trusts"},
	{backend.ErrRefused, says("tls: handshake failure", "tls: protocol version not supported", "tls: insufficient security level"),
		"the server needs a client certificate, or another version of TLS"},
	{backend.ErrRefused, says("does not look like a TLS handshake"), "the server does not speak TLS on this port"},
	{backend.ErrRefused, is[*net.AddrError], "give the address as host:port"},
	{backend.ErrRefused, forbiddenSocket, "give this user access to the socket"},
	{backend.ErrNotApplied, code("redis: all sentinels specified in configuration are unreachable"), "check the sentinels' addresses and the master's name"},
	{backend.ErrNotApplied, failedDial, ""},
	{backend.ErrNotApplied, isPoolExhausted, "enlarge the client's pool"},
	{backend.ErrNotApplied, code("max number of clients"), "raise the server's maxclients"},

	// What may pass
	{backend.ErrNotApplied, code("READONLY ", "MASTERDOWN ", "REDIRECT "), "the server is a replica, so unless a failover is under way, point the client at the master"},
	{backend.ErrNotApplied, code("OOM "), "free some memory, or raise maxmemory"},
	{backend.ErrNotApplied, code("MISCONF "), "the server cannot write to its disk"},
	{backend.ErrNotApplied, code("NOREPLICAS "), "bring replicas back, or lower min-replicas-to-write"},
	{backend.ErrNotApplied, code("BUSY "), "another script holds the server up, and SCRIPT KILL ends it"},
	{backend.ErrNotApplied, code("LOADING ", "TRYAGAIN ", "CLUSTERDOWN ", "NOSCRIPT ", "MOVED ", "ASK "), ""},
}

// oneNode is the class of MOVED for a client that cannot follow it.
var oneNode = class{mark: backend.ErrRefused, cure: "the server is one node of a Cluster, so use a Cluster client"}

func classOf(err error) class {
	if i := slices.IndexFunc(classes, func(c class) bool { return c.match(err) }); i >= 0 {
		return classes[i]
	}
	return class{}
}

// classify marks err as the contract asks, and names the cure if there is one.
func (s *Store) classify(err error) error {
	if errors.Is(err, backend.ErrRefused) || errors.Is(err, backend.ErrInvalid) {
		return err
	}
	err = withoutArguments(err)
	c := classOf(err)
	if s.routes == nil && hasCode(err, "MOVED ") {
		c = oneNode
	} else if isCrossSlot(err) {
		c.cure = s.crossSlotCure()
	}
	if c.cure != "" {
		err = fmt.Errorf("%w (%s)", err, c.cure)
	}
	if c.mark != nil {
		err = fmt.Errorf("%w: %w", c.mark, err)
	}
	if errors.Is(c.mark, errLogin) && s.isScreened() {
		return rpc.RefusedForNow(err)
	}
	return err
}

// withoutArguments removes the arguments that a server quotes when it does not know a
// command. Those of AUTH and HELLO include the password, and those of a script may include
// a token. The result does not wrap err, since an error reporter would print that too.
func withoutArguments(err error) error {
	if text, _, quotes := strings.Cut(err.Error(), ", with args beginning with"); quotes {
		return errors.New(text)
	}
	return err
}

// crossSlotCure says why the server found a script's keys in several slots.
func (s *Store) crossSlotCure() string {
	const otherTags = `the server finds hash tags by another rule than Redis Cluster's, such as from the first "{" to the last "}", ` +
		`so give it the Cluster's rule, or keep braces out of the prefix and the keys`
	_, tagged := hashTag(s.prefix)
	facts := s.checks.hooks.known.Load()
	switch {
	case !s.sharded && !tagged:
		return "the server enforces Cluster slots, so use a Cluster client or redisstore.WithSharding()"
	// From here on, the store has sent keys that are in one slot by the Cluster's rule.
	case facts != nil && facts.renames:
		return "a hook or wrapper of the client rewrites keys, which can part their slots, so give the store the whole prefix instead; failing that, " + otherTags
	}
	return otherTags
}

// says matches an error that has one of the phrases anywhere, in any case, since
// a script's error is wrapped differently by each version of the server. A failure
// of the network matches none, since it quotes an address or a path.
func says(phrases ...string) func(error) bool {
	for i := range phrases {
		phrases[i] = strings.ToLower(phrases[i])
	}
	return func(err error) bool {
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op != "remote error" { // which is a TLS alert
			return false
		}
		text := strings.ToLower(err.Error())
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
	}
}

func code(codes ...string) func(error) bool {
	return func(err error) bool { return hasCode(err, codes...) }
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func failedDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func forbiddenSocket(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Net == "unix" && errors.Is(op, os.ErrPermission)
}

// hasCode reports whether err, or an error that it wraps, starts with a code.
// Some servers put "ERR " before a code, and some clients take it off.
func hasCode(err error, codes ...string) bool {
	if err == nil {
		return false
	}
	text := strings.TrimPrefix(err.Error(), "ERR ")
	if slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(text, code) }) {
		return true
	}
	if multi, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(multi.Unwrap(), func(err error) bool { return hasCode(err, codes...) })
	}
	return hasCode(errors.Unwrap(err), codes...)
}

func isRefusal(err error) bool { return errors.Is(classOf(err).mark, backend.ErrRefused) }

var isPoolExhausted = code("redis: connection pool timeout", "redis: connection pool exhausted", "redigo: connection pool exhausted")

// isDemoted reports whether a script wrote on a replica. The second wording is Valkey's.
var isDemoted = says("READONLY ", "attempted to access a non local key")

func isRedirect(err error) bool { return hasCode(err, "MOVED ", "ASK ") }

// isTurnedAway reports whether a server has answered that a script must be sent again, or elsewhere.
func isTurnedAway(err error) bool {
	return hasCode(err, "NOSCRIPT ") || isRedirect(err) || isMigrating(err) || isDemoted(err)
}

var isCrossSlot = says("CROSSSLOT ", "hash to the same slot")

// isMigrating reports whether a script was refused because only some of its
// keys are on the node, or because some do not exist.
func isMigrating(err error) bool { return hasCode(err, "TRYAGAIN ") }
