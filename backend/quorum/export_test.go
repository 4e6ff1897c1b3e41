package quorum

// Remembered counts what the backend keeps between calls.
func (b *Backend) Remembered() int {
	b.ledger.mu.Lock()
	defer b.ledger.mu.Unlock()
	return len(b.ledger.holds) + len(b.ledger.releases) + int(b.resends.Load())
}
