package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/internal/store/batch"
)

// Each permit of a lease is a member of a set, and a grant or a renewal writes them all. At
// the largest weight that takes a thousand times as long as for a plain lock. So heavy
// leases have lanes of their own, where grants cannot outrun renewals, and where the lease that
// ends first is renewed first.

const (
	// lightWeight is the largest weight at which one script can handle a full batch of leases.
	lightWeight = 32
	// permitSize makes a lease of the largest weight fill a batch.
	permitSize = maxExchangeBytes / backend.MaxWeight
	// Once heavy renewals have gone on for maxRenewingTime without a break, the server cannot
	// renew any more, and heavy grants are refused.
	maxRenewingTime = 250 * time.Millisecond
	// Grants are not refused while fewer than minHeavyRate permits are renewed in a second.
	// If so few leave no break, the server is not busy but far away.
	minHeavyRate = 8 * backend.MaxWeight
)

var errNoRoomToRenew = fmt.Errorf("redisstore: %w: the server is too busy to renew more leases of such a weight; count in larger units",
	backend.ErrNotApplied)

// weigh says that o writes a lease of that weight.
func (o *op) weigh(weight int) {
	if weight > lightWeight {
		o.heavy, o.alone, o.Size = true, true, weight*permitSize
	}
}

// heavyLanes are one server's batchers for heavy leases.
type heavyLanes struct{ grants, renewals *batch.Batcher[*op] }

func newHeavyLanes(plain *batch.Batcher[*op], send func(context.Context, []*op) error) heavyLanes {
	renewals := plain.Sibling(2)
	grants := plain.SiblingFor(1, func(ctx context.Context, ops []*op) error {
		if spell, size := renewals.Busy(); spell <= maxRenewingTime || float64(size/permitSize) < minHeavyRate*spell.Seconds() {
			return send(ctx, ops)
		}
		for _, o := range ops {
			o.finish(outcome{err: errNoRoomToRenew})
		}
		return errNoRoomToRenew
	})
	return heavyLanes{grants, renewals}
}
