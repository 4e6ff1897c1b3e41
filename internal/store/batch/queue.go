package batch

import "time"

// keepAliveShare is the part of a batch that keep-alives are sure of: one in
// so many of the items that are not urgent.
const keepAliveShare = 8

// maxLateItems keeps a batch of late items quick.
const maxLateItems = 64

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

func (q *queue[T]) push(j *Job[T]) { q.pushTo(j.Priority, j) }

func (q *queue[T]) pushTo(p Priority, j *Job[T]) {
	l := &q.lists[p]
	j.queued, j.list, j.prev, j.next = true, p, l.last, nil
	for !j.Due.IsZero() && j.prev != nil && j.prev.Due.After(j.Due) {
		j.prev, j.next = j.prev.prev, j.prev
	}
	if j.prev == nil {
		l.first = j
	} else {
		j.prev.next = j
	}
	if j.next == nil {
		l.last = j
	} else {
		j.next.prev = j
	}
	l.len++
	q.len++
	q.bytes += j.Size
}

func (q *queue[T]) remove(j *Job[T]) {
	l := &q.lists[j.list]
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

// take removes the next batch, which it builds in buffer. The answers are expected at then.
// Under a backlog, a Normal item whose deadline is before that moves to the late list.
func (q *queue[T]) take(buffer []T, maxItems, maxBytes int, then time.Time) []T {
	batch, bytes, backlog := buffer[:0], 0, q.len > maxItems
	fill := func(p Priority, upTo int) {
		for l := &q.lists[p]; l.first != nil && len(batch) < upTo; {
			j := l.first
			if p == late {
				j = l.last // which has the best chance
			}
			if p == Normal && backlog && !j.deadline.IsZero() && j.deadline.Before(then) {
				q.remove(j)
				q.pushTo(late, j)
				continue
			}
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
	if len(batch) == 0 {
		fill(late, min(maxItems, maxLateItems))
	}
	return batch
}
