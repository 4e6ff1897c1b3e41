package conformance

import "github.com/locker/locker/backend"

var (
	shared     = backend.Mode{Shared: true}
	twoPermits = backend.Mode{Permits: 2}
)

var modeRules = []rule{
	{"Shared", "Shared admits any number of holders, and the key is free when the last has gone.", func(t *trial) {
		t.needs(t.Shared, "Shared")
		var readers []*actor
		var last int64
		for range contenders {
			reader := t.actor("reader", inMode(shared)).takes()
			readers, last = append(readers, reader), reader.follows(last)
		}
		for _, reader := range readers {
			t.actor("writer").isRefused()
			reader.takes().releases() // a resend is no second hold
			reader.isLost()
		}
		t.actor("writer").takes().follows(last)
	}},
	{"SharedLeases", "With Shared, each holder has a lease of its own.", func(t *trial) {
		t.needs(t.Shared, "Shared")
		t.separateLeases(shared)
	}},
	{"Permits", "Permits admits that many holders.", func(t *trial) {
		t.needs(t.Permits, "Permits")
		first := t.actor("first", inMode(twoPermits)).takes()
		first.takes() // a resend takes no second permit
		second := t.actor("second", inMode(twoPermits)).takes()
		second.follows(first.fence)
		second.takes() // and needs none
		t.actor("third", inMode(twoPermits)).isRefused()
		first.releases()
		first.withdraw(backend.ReleaseRequest{}) // a resend frees no second permit
		t.actor("fourth", inMode(twoPermits)).takes().follows(second.fence)
		t.actor("fifth", inMode(twoPermits)).isRefused()
		second.holds()
	}},
	{"PermitsAreAtomic", "Of tokens that ask for permits at once, as many are granted as there are permits.", func(t *trial) {
		t.needs(t.Permits, "Permits")
		t.race(2, inMode(twoPermits))
	}},
	{"PermitLeases", "With Permits, each holder has a lease of its own.", func(t *trial) {
		t.needs(t.Permits, "Permits")
		t.separateLeases(twoPermits)
	}},
	{"PermitsMustAgree", "Asking for a number of permits other than the current holders' is ErrInvalid.", func(t *trial) {
		t.needs(t.Permits, "Permits")
		holder := t.actor("holder of one of 2 permits", inMode(twoPermits)).takes()
		other := t.actor("caller for 3 permits", inMode(backend.Mode{Permits: 3}))
		_, err := other.try()
		t.expect("Acquire with another number", err, backend.ErrInvalid)
		holder.releases()
		other.takes()
	}},
	{"ModesExclude", "Tokens hold together only if their modes are equal.", func(t *trial) {
		t.needs(t.Shared || t.Permits, "Shared or Permits")
		for _, held := range t.modes() {
			holder := t.actor("holder "+modeName(held), inMode(held)).takes()
			for _, wanted := range t.modes() {
				if wanted != held {
					t.actor("rival "+modeName(wanted), inMode(wanted)).isRefused()
				}
			}
			holder.releases()
		}
	}},
}

// modes returns the exclusive mode, and then each other mode that the backend declares.
func (t *trial) modes() []backend.Mode {
	modes := []backend.Mode{{}}
	if t.Shared {
		modes = append(modes, shared)
	}
	if t.Permits {
		modes = append(modes, twoPermits)
	}
	return modes
}

func modeName(m backend.Mode) string { return "(" + kindOf(m).String() + ")" }

func kindOf(m backend.Mode) backend.Kind {
	switch {
	case m.Shared:
		return backend.KindShared
	case m.Permits > 0:
		return backend.KindPermits
	}
	return backend.KindExclusive
}

// separateLeases requires that holders neither prolong nor shorten each
// other's leases.
func (t *trial) separateLeases(mode backend.Mode) {
	lasts := t.actor("holder of a long lease", inMode(mode)).takes()
	lasts.extend(t.short, nil)
	lapses := t.actor("holder of a short lease", inMode(mode), lasting(t.short)).takes()
	t.outlast()
	lapses.isLost()
	lasts.holds()
	t.actor("stranger", inMode(mode)).release(backend.ReleaseRequest{}, backend.ErrLost)

	t.actor("holder of another short lease", inMode(mode), lasting(t.short)).takes()
	lasts.releases()
	t.actor("exclusive successor").awaits()
}
