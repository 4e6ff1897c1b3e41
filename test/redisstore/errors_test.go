package redisstore_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/redisstore"
)

// answering returns a Conn that gives every script this outcome.
func answering(reply string, err error) *spy {
	return &spy{intercept: func(_ context.Context, cmd *redisstore.Command) bool {
		cmd.Reply, cmd.Err = reply, err
		return true
	}}
}

// tryEverything runs each operation once, and returns the errors by name.
func tryEverything(ctx context.Context, store *redisstore.Store) map[string]error {
	errs, f := make(map[string]error), store.Features()
	_, errs["Acquire"] = store.Acquire(ctx, request("job", "T"))
	errs["Extend"] = store.Extend(ctx, backend.ExtendRequest{Key: "job", Token: "T", TTL: ttl})
	errs["Release"] = store.Release(ctx, backend.ReleaseRequest{Key: "job", Token: "T"})
	_, errs["Transfer"] = f.Transfer(ctx, backend.TransferRequest{Key: "job", From: "T", To: "U", TTL: ttl})
	_, errs["Inspect"] = f.Inspect(ctx, backend.InspectRequest{Key: "job"})
	errs["Break"] = f.Break(ctx, backend.BreakRequest{Key: "job", Version: "1"})
	return errs
}

// assertClass checks that err matches want, which may be nil, and no other of
// the contract's errors.
func assertClass(t *testing.T, err, want error, operation string) {
	t.Helper()
	require.Error(t, err, operation)
	for _, class := range []error{backend.ErrLost, backend.ErrInvalid, backend.ErrRefused, backend.ErrNotApplied} {
		assert.Equal(t, errors.Is(want, class), errors.Is(err, class), "%s: whether %q matches %q", operation, err, class)
	}
}

func TestHonestErrorsAreClassified(t *testing.T) {
	text := errors.New
	for _, test := range []struct {
		cause error
		class error // nil if the request may have run
		hint  string
	}{
		{cause: io.EOF},
		{cause: &net.OpError{Op: "read", Err: text("connection reset by peer")}},
		{cause: text("ERR something new")},
		{cause: text("ERR the key is LOADING or OOM ")},

		{cause: &net.OpError{Op: "dial", Err: text("connection refused")}, class: backend.ErrNotApplied},
		{cause: &net.OpError{Op: "dial", Net: "unix", Addr: &net.UnixAddr{Name: "/run/noauth unknown command.sock"}, Err: os.ErrNotExist}, class: backend.ErrNotApplied},
		{cause: text("redis: no route to noauth.internal")},
		{cause: text("LOADING Redis is loading the dataset in memory"), class: backend.ErrNotApplied},
		{cause: text("READONLY You can't write against a read only replica."), class: backend.ErrNotApplied},
		{cause: text("OOM command not allowed when used memory > 'maxmemory'."), class: backend.ErrNotApplied},
		{cause: text("BUSY Redis is busy running a script."), class: backend.ErrNotApplied},
		{cause: text("CLUSTERDOWN The cluster is down"), class: backend.ErrNotApplied},
		{cause: text("TRYAGAIN Multiple keys request during rehashing of slot"), class: backend.ErrNotApplied},
		{cause: text("NOSCRIPT No matching script."), class: backend.ErrNotApplied},
		{cause: fmt.Errorf("client: %w", text("MASTERDOWN Link with MASTER is down")), class: backend.ErrNotApplied},

		{cause: text("ERR NOSCRIPT No matching script. Please use EVAL"), class: backend.ErrNotApplied},
		{cause: text("REDIRECT 10.0.0.2:6379"), class: backend.ErrNotApplied, hint: "point the client at the master"},
		{cause: text("MISCONF Errors writing to the AOF file: No space left on device"), class: backend.ErrNotApplied, hint: "disk"},
		{cause: text("ERR max number of clients reached"), class: backend.ErrNotApplied, hint: "maxclients"},
		{cause: text("redigo: connection pool exhausted"), class: backend.ErrNotApplied, hint: "enlarge"},
		{cause: text("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)")},
		{cause: text("ERR Script attempted to access a non local key in a cluster node")},

		{cause: text("ERR Unknown Redis command called from script"), class: backend.ErrRefused, hint: "least ACL"},
		{cause: text("@user_script: 9: Unknown Redis command called from Lua script"), class: backend.ErrRefused},
		{cause: text("ERR Unknown command called from script"), class: backend.ErrRefused},
		{cause: text("ERR This Valkey command is not allowed from script"), class: backend.ErrRefused},
		{cause: text("ERR SELECT is not allowed in cluster mode"), class: backend.ErrRefused, hint: "database 0"},
		{cause: text("This instance has cluster support disabled"), class: backend.ErrRefused, hint: "plain client"},
		{cause: text("ERR bad lua script for redis cluster, all the keys that the script uses"), class: backend.ErrRefused, hint: "proxy's check"},
		{cause: text("ERR CROSSSLOT Keys in request don't hash to the same slot"), class: backend.ErrRefused, hint: "WithSharding()"},
		{cause: text("DENIED Running in protected mode"), class: backend.ErrRefused, hint: "password"},
		{cause: text("WRONGTYPE Operation against a key holding the wrong kind of value"), class: backend.ErrRefused, hint: backend.ReservedPrefix},
		{cause: &net.OpError{Op: "remote error", Err: tls.AlertError(116)}, class: backend.ErrRefused, hint: "a certificate that the server trusts"},
		{cause: &net.OpError{Op: "remote error", Err: tls.AlertError(70)}, class: backend.ErrRefused, hint: "version of TLS"},
		{cause: tls.RecordHeaderError{Msg: "first record does not look like a TLS handshake"}, class: backend.ErrRefused, hint: "does not speak TLS"},
		{cause: &net.OpError{Op: "dial", Err: &net.AddrError{Err: "missing port in address"}}, class: backend.ErrRefused, hint: "host:port"},
		{cause: &net.OpError{Op: "dial", Net: "unix", Err: os.ErrPermission}, class: backend.ErrRefused, hint: "socket"},
		{cause: text("WRONGPASS invalid username-password pair or user is disabled."), class: backend.ErrRefused},
		{cause: text("NOAUTH Authentication required."), class: backend.ErrRefused},
		{cause: text("NOPERM this user has no permissions to run the 'evalsha' command"), class: backend.ErrRefused},
		{cause: text("ERR unknown command 'EVALSHA'"), class: backend.ErrRefused},
		{cause: text("ERR DB index is out of range"), class: backend.ErrRefused},
		{cause: &tls.CertificateVerificationError{Err: text("unknown authority")}, class: backend.ErrRefused},
		{cause: text("CROSSSLOT Keys in request don't hash to the same slot"), class: backend.ErrRefused, hint: "WithSharding()"},
		{cause: text("MOVED 3999 127.0.0.1:6381"), class: backend.ErrRefused, hint: "Cluster client"},
		{cause: fmt.Errorf("%w: the client is closed", backend.ErrRefused), class: backend.ErrRefused},
		{cause: fmt.Errorf("%w: the client is nil", backend.ErrInvalid), class: backend.ErrInvalid},
	} {
		t.Run(test.cause.Error(), func(t *testing.T) {
			for operation, err := range tryEverything(t.Context(), redisstore.New(answering("", test.cause))) {
				assertClass(t, err, test.class, operation)
				require.ErrorIs(t, err, test.cause, operation)
				assert.ErrorContains(t, err, test.hint, operation)
			}
		})
	}
}

func TestScriptIsSentToAServerThatPutsERRBeforeNOSCRIPT(t *testing.T) {
	conn := spyOnMini(t)
	conn.intercept = func(_ context.Context, cmd *redisstore.Command) bool {
		if cmd.Args[0] == "EVALSHA" {
			cmd.Err = errors.New("ERR NOSCRIPT No matching script. Please use EVAL")
		}
		return cmd.Err != nil
	}
	acquire(t, redisstore.New(conn), request("job", "T"), backend.Granted)
}

func TestAReplyThatMakesNoSenseLeavesTheOutcomeUnknown(t *testing.T) {
	for _, reply := range []string{"", "OK", "0", "-5", "9007199254740992", "7\n8", "K\nK", "L\n", "B 0", "E ERR in the script"} {
		for operation, err := range tryEverything(t.Context(), redisstore.New(answering(reply, nil))) {
			assertClass(t, err, nil, fmt.Sprintf("%s answered with %q", operation, reply))
		}
	}
}

func TestAGrantThatReplicasDoNotConfirmIsAbandoned(t *testing.T) {
	for name, test := range map[string]struct {
		wait  redisstore.Command
		class error
	}{
		"too few":     {wait: redisstore.Command{Reply: "1"}},
		"no number":   {wait: redisstore.Command{Reply: "OK"}},
		"turned away": {wait: redisstore.Command{Err: errors.New("LOADING Redis is loading the dataset in memory")}},
		"forbidden":   {redisstore.Command{Err: errors.New("NOPERM this user has no permissions to run the 'wait' command")}, backend.ErrRefused},
	} {
		store := redisstore.New(&spy{intercept: func(_ context.Context, cmd *redisstore.Command) bool {
			if cmd.Reply = "7"; cmd.Args[0] == "WAIT" {
				cmd.Reply, cmd.Err = test.wait.Reply, test.wait.Err
			}
			return true
		}}, redisstore.WithReplicas(2))
		res, err := store.Acquire(t.Context(), request("job", "T"))
		assertClass(t, err, test.class, name)
		assert.Equal(t, backend.AcquireResult{Abandon: true}, res, name)
	}
}

func TestCheckedOptionsFailEveryOperationUnsent(t *testing.T) {
	for hint, option := range map[string]redisstore.Option{
		"-1 replicas":    redisstore.WithReplicas(-1),
		`prefix "app{"`:  redisstore.WithPrefix("app{"),
		`prefix "{}app"`: redisstore.WithPrefix("{}app"),
		`prefix "{}{a}"`: redisstore.WithPrefix("{}{a}"),
	} {
		conn := answering("K", nil)
		for _, store := range []*redisstore.Store{redisstore.New(conn, option), redisstore.NewCluster(conn, option)} {
			for operation, err := range tryEverything(t.Context(), store) {
				assertClass(t, err, backend.ErrInvalid, operation)
				require.ErrorContains(t, err, hint, operation)
			}
		}
		assert.Empty(t, conn.commands())
	}
}

func TestAnyOtherPrefixIsAccepted(t *testing.T) {
	conn := spyOnMini(t)
	for _, prefix := range []string{"", "app:", "{app}:", "a}{b}{", "app}", "' .. x .. '\n"} {
		acquire(t, redisstore.New(conn, redisstore.WithPrefix(prefix)), request("job", "T"), backend.Granted)
		assert.EqualValues(t, 1, conn.rdb.Exists(t.Context(), prefix+"job").Val(), "%q", prefix)
	}
}
