package redisstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/locker/locker/backend"
)

// The three clients have three types for a server's error, and wrap them in
// different ways, so errors are told apart by the text that Redis sends.

// refusals are parts of the errors that no retry can mend.
var refusals = []string{
	"WRONGPASS", "NOAUTH", "NOPERM", "invalid password", "without any password configured",
	"Protocol error: unauthenticated", // in place of NOAUTH, for a command of over ten words
	"user executing the script can't", "ACL failure in script",
	"unknown command", "DB index is out of range", "fence counter has reached",
}

// rejections begin the transient errors with which Redis turns a command away
// before it has changed anything.
var rejections = []string{
	"LOADING ", "READONLY ", "OOM ", "TRYAGAIN ", "CLUSTERDOWN ", "MASTERDOWN ", "BUSY ", "NOREPLICAS ",
	"NOSCRIPT ", "MOVED ", "ASK ",
}

// classify marks err as the contract asks.
func (s *Store) classify(err error) error {
	var dial *net.OpError
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.Is(err, backend.ErrRefused) || errors.Is(err, backend.ErrInvalid):
		return err
	case hasCode(err, "CROSSSLOT ") && !s.sharded:
		return fmt.Errorf("%w: the server enforces Cluster slots, so use a Cluster client or redisstore.WithSharding(): %w", backend.ErrRefused, err)
	case hasCode(err, "MOVED ") && s.routes == nil:
		return fmt.Errorf("%w: the server is one node of a Cluster, so use a Cluster client: %w", backend.ErrRefused, err)
	case isRefusal(err) || errors.As(err, &certificate):
		return fmt.Errorf("%w: %w", backend.ErrRefused, err)
	case hasCode(err, rejections...) || errors.As(err, &dial) && dial.Op == "dial":
		return fmt.Errorf("%w: %w", backend.ErrNotApplied, err)
	}
	return err
}

func isRefusal(err error) bool {
	text := err.Error()
	return slices.ContainsFunc(refusals, func(part string) bool { return strings.Contains(text, part) })
}

// hasCode reports whether err, or an error that it wraps, starts with a code.
func hasCode(err error, codes ...string) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	if slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(text, code) }) {
		return true
	}
	if multi, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(multi.Unwrap(), func(err error) bool { return hasCode(err, codes...) })
	}
	return hasCode(errors.Unwrap(err), codes...)
}

func isRedirect(err error) bool { return hasCode(err, "MOVED ", "ASK ") }

// isMigrating reports whether a script was refused because only some of its
// keys are on the node, or because some do not exist.
func isMigrating(err error) bool { return hasCode(err, "TRYAGAIN ") }
