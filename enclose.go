package locker

// followOuter makes the lock's contexts end when a lock that encloses it is
// interrupted. It registers with each of those locks, because the ones in between
// may be unlocked first.
func (l *Lock) followOuter() {
	if l.outer == nil {
		return
	}
	for outer := l.outer; outer != nil; outer = outer.outer {
		if cause := outer.enclose(l); cause != nil {
			l.interrupt(cause)
		}
	}
	if l.interruption() != nil {
		l.leaveOuter() // l was interrupted meanwhile, and may have registered again since
	}
}

// enclose registers inner, or else returns the cause that has interrupted l
// already. A lock that was unlocked encloses nothing.
func (l *Lock) enclose(inner *Lock) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.unlocked:
		return nil
	case l.cause != nil:
		return l.cause
	case l.inner == nil:
		l.inner = make(map[*Lock]struct{})
	}
	l.inner[inner] = struct{}{}
	return nil
}

// leaveOuter undoes followOuter, so that a lock that is held for long does not
// collect all the locks that were ever taken under it.
func (l *Lock) leaveOuter() {
	for outer := l.outer; outer != nil; outer = outer.outer {
		outer.mu.Lock()
		delete(outer.inner, l)
		outer.mu.Unlock()
	}
}
