// Package heap is a priority queue whose members can be moved and removed.
package heap

import "container/heap"

// Node is a value's membership of one heap. It is meant to be a field of that
// value, so that joining allocates nothing.
type Node[T any] struct {
	Value T
	rank  int64
	index int // from 1; 0 outside the heap
}

// Rank returns the rank that the node was last given.
func (n *Node[T]) Rank() int64 { return n.rank }

// Queued reports whether the node is in a heap.
func (n *Node[T]) Queued() bool { return n.index > 0 }

// Heap has the node of the least rank first, and the others in no order.
type Heap[T any] []*Node[T]

// Set adds n with this rank, or moves it there.
func (h *Heap[T]) Set(n *Node[T], rank int64) {
	n.rank = rank
	if n.Queued() {
		heap.Fix((*nodes[T])(h), n.index-1)
	} else {
		heap.Push((*nodes[T])(h), n)
	}
}

// Remove takes n out, if it is in.
func (h *Heap[T]) Remove(n *Node[T]) {
	if n.Queued() {
		heap.Remove((*nodes[T])(h), n.index-1)
	}
}

// nodes implements [heap.Interface].
type nodes[T any] Heap[T]

func (s *nodes[T]) Len() int           { return len(*s) }
func (s *nodes[T]) Less(i, j int) bool { return (*s)[i].rank < (*s)[j].rank }

func (s *nodes[T]) Swap(i, j int) {
	a, b := (*s)[i], (*s)[j]
	(*s)[i], (*s)[j], a.index, b.index = b, a, j+1, i+1
}

func (s *nodes[T]) Push(x any) {
	n := x.(*Node[T])
	*s = append(*s, n)
	n.index = len(*s)
}

func (s *nodes[T]) Pop() any {
	last := len(*s) - 1
	n := (*s)[last]
	(*s)[last], *s, n.index = nil, (*s)[:last], 0
	return n
}
