package locker

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/locker/locker/backend"
)

const (
	maxKeyBytes         = 16 << 10
	maxKeys             = 1024
	maxMetadataBytes    = 4 << 10
	maxFingerprintBytes = 1 << 20
	maxPermits          = math.MaxInt32
	minTTL              = 10 * time.Millisecond
	maxTTL              = 366 * 24 * time.Hour
)

// validate reports the first thing that is wrong with the request.
func (r *Request) validate() error {
	switch {
	case r.invalid != nil:
		return r.invalid
	case len(r.Keys) == 0 || len(r.Keys) > maxKeys:
		return invalid(fmt.Sprintf("%d keys; a lock has 1 to %d", len(r.Keys), maxKeys))
	case r.Wait < 0:
		return invalid(fmt.Sprintf("wait of %v; it must not be negative", r.Wait))
	case r.MinHold < 0 || r.MinHold > maxTTL:
		return invalid(fmt.Sprintf("minimum hold of %v; it must be from 0 to a year", r.MinHold))
	case r.MaxHold < 0:
		return invalid(fmt.Sprintf("maximum hold of %v; it must not be negative", r.MaxHold))
	case r.MaxHold > 0 && r.MinHold > r.MaxHold:
		return invalid(fmt.Sprintf("minimum hold of %v exceeds the maximum hold of %v", r.MinHold, r.MaxHold))
	case len(r.Metadata) > maxMetadataBytes:
		return invalid(fmt.Sprintf("metadata of %d bytes; the limit is %d", len(r.Metadata), maxMetadataBytes))
	case r.fingerprint != "" && !r.once:
		return invalid("WithFingerprint is only for Once and OnceValue")
	case r.Permits < 0 || r.Permits > maxPermits:
		return errPermits(r.Permits)
	case r.Shared && r.Permits != 0:
		return errModes(backend.Mode{Shared: true}, backend.Mode{Permits: r.Permits})
	case r.Weight < 0 || r.Weight > backend.MaxWeight:
		return errWeight(r.Weight)
	case r.Permits == 0 && (r.Weight > 1 || r.Resizable):
		return invalid("WithWeight and Resizable need WithPermits")
	case r.Permits > 0 && r.Weight > r.Permits:
		return invalid(fmt.Sprintf("weight of %d; the limit is the %d permits", r.Weight, r.Permits))
	}
	for _, key := range r.Keys {
		if err := validateKey(key); err != nil {
			return err
		}
	}
	return validateTTL("TTL", r.TTL)
}

func validateKey(key string) error {
	switch {
	case key == "":
		return invalid(fmt.Sprintf("empty key; a key has 1 to %d bytes", maxKeyBytes))
	case len(key) > maxKeyBytes:
		return invalid(fmt.Sprintf("key of %d bytes; the limit is %d", len(key), maxKeyBytes))
	case strings.HasPrefix(key, backend.ReservedPrefix):
		return invalid(fmt.Sprintf("key %.100q starts with %q, which is reserved", key, backend.ReservedPrefix))
	}
	return nil
}

func validateTTL(what string, d time.Duration) error {
	if d < minTTL || d > maxTTL {
		return invalid(fmt.Sprintf("%s of %v; it must be from %v to a year", what, d, minTTL))
	}
	return nil
}

func errPermits(n int) error {
	return invalid(fmt.Sprintf("%d permits; there must be 1 to %d", n, maxPermits))
}

func errWeight(n int) error {
	return invalid(fmt.Sprintf("weight of %d; it must be from 1 to the number of permits, and at most %d", n, backend.MaxWeight))
}

func errModes(a, b backend.Mode) error {
	return invalid(optionName(a) + " contradicts " + optionName(b))
}

// admit reports why the client cannot send the request, if it cannot.
func (c *Client) admit(r *Request) error {
	if err := cmp.Or(c.invalid, r.validate()); err != nil {
		return err
	}
	switch f := &c.features; {
	case r.Shared && !f.Shared:
		return unsupported("shared holds")
	case r.Permits != 0 && !f.Permits:
		return unsupported("permits")
	case r.Weight > 1 && !f.Weights:
		return unsupported("weights")
	case r.Resizable && !f.Resizable:
		return unsupported("resizable permits")
	case r.MinHold != 0 && !f.Linger:
		return unsupported("minimum holds")
	case r.Metadata != "" && !f.Metadata:
		return unsupported("metadata")
	case r.once && !f.Once:
		return unsupported("Once")
	case r.wantValue && !f.Values:
		return unsupported("OnceValue")
	case r.fingerprint != "" && !f.Fingerprints:
		return unsupported("fingerprints")
	case r.resume != nil && f.Transfer == nil:
		return unsupported("Detach and Resume")
	}
	return nil
}
