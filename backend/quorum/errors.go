package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/engine/rpc"
)

// notSent is the error for a request whose context had ended with err.
func notSent(err error) error { return fmt.Errorf("%w: %w", backend.ErrNotApplied, err) }

// failures are the errors of the nodes that failed in one poll.
type failures []error

func (f failures) only(keep func(error) bool) failures {
	return slices.DeleteFunc(slices.Clone(f), func(err error) bool { return !keep(err) })
}

func (f failures) permanent() failures { return f.only(rpc.Final) }

// noMajority returns the error of a poll that came to nothing.
func (b *Backend) noMajority(ctx context.Context, f failures) error {
	err := &majorityError{need: b.majority(), of: len(b.nodes), causes: f}
	if refusals := f.permanent(); b.blocks(len(refusals)) {
		err.causes, err.permanent = refusals, true
		return err
	}
	err.refused = b.blocks(len(f.only(func(err error) bool { return errors.Is(err, backend.ErrRefused) })))
	if ctx.Err() != nil {
		err.causes = append(err.causes, ctx.Err())
	}
	return err
}

// majorityError says why no majority was reached.
//
// It matches the nodes' errors, but has no Unwrap, since what the contract's
// sentinels say of one node is not true of the quorum: a request that one node
// refused, or never got, may have run on another.
type majorityError struct {
	need, of  int
	causes    failures
	permanent bool // the causes are, and they alone rule out a majority
	refused   bool // refusals rule one out, though some of them may pass
}

func (e *majorityError) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "no majority (%d of %d nodes)", e.need, e.of)
	separator := ": "
	for _, cause := range e.causes {
		text.WriteString(separator + cause.Error())
		separator = "; "
	}
	return text.String()
}

func (e *majorityError) Is(target error) bool {
	switch target {
	case backend.ErrNotApplied, backend.ErrLost:
		return false
	case backend.ErrRefused:
		if !e.permanent {
			return e.refused
		}
	case backend.ErrInvalid, errors.ErrUnsupported:
		if !e.permanent {
			return false
		}
	}
	return errors.Is(errors.Join(e.causes...), target)
}

func (e *majorityError) As(target any) bool { return errors.As(errors.Join(e.causes...), target) }
