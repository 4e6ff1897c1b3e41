package batch

// keepAliveShare is the part of a batch that keep-alives are sure of: one in
// so many of the items that are not urgent.
const keepAliveShare = 8

// queue holds the jobs that wait. They are linked, so that one that is withdrawn
// leaves at once, however long the store takes nothing.
type queue[T any] struct {
	lists      [priorities]list[T]
	len, bytes int
}

type list[T any] struct {
	first, last *Job[T]
	len         int
}

func (q *queue[T]) urgent() int { return q.lists[Urgent].len + q.lists[Release].len }

func (q *queue[T]) push(j *Job[T]) {
	l := &q.lists[j.Priority]
	j.queued, j.prev, j.next = true, l.last, nil
	if l.last == nil {
		l.first = j
	} else {
		l.last.next = j
	}
	l.last = j
	l.len++
	q.len++
	q.bytes += j.Size
}

func (q *queue[T]) remove(j *Job[T]) {
	l := &q.lists[j.Priority]
	if j.prev == nil {
		l.first = j.next
	} else {
		j.prev.next = j.next
	}
	if j.next == nil {
		l.last = j.prev
	} else {
		j.next.prev = j.prev
	}
	j.queued, j.prev, j.next = false, nil, nil
	l.len--
	q.len--
	q.bytes -= j.Size
}

// take removes the next batch, which it builds in buffer.
func (q *queue[T]) take(buffer []T, maxItems, maxBytes int) []T {
	batch, bytes := buffer[:0], 0
	fill := func(p Priority, upTo int) {
		for l := &q.lists[p]; l.first != nil && len(batch) < upTo; {
			j := l.first
			if bytes += j.Size; bytes > maxBytes && len(batch) > 0 {
				return // and nothing behind it fits either
			}
			q.remove(j)
			if j.group != nil {
				j.group.sent(j)
			}
			batch = append(batch, j.item)
		}
	}
	fill(Urgent, maxItems)
	fill(Release, maxItems)
	fill(KeepAlive, len(batch)+(maxItems-len(batch))/keepAliveShare)
	fill(Collect, maxItems)
	fill(Normal, maxItems)
	fill(KeepAlive, maxItems)
	return batch
}
