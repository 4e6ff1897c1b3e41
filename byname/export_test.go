package byname

// Remembered returns the number of names for which l keeps anything.
func (l *Locker) Remembered() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.held)
}
