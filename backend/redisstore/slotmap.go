package redisstore

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"
)

// slotMapSamples is how many slots are asked for the map behind one address.
const slotMapSamples = 16

// nodesSource returns CLUSTER NODES as the server that runs it sees it, or nothing
// if scripts may not ask. Only a node's own reply shows the slots that it is giving
// away, and only a script can be routed to a chosen node.
const nodesSource = `
local nodes = redis.pcall('CLUSTER', 'NODES')
return type(nodes) == 'string' and nodes or ''`

// slotMap says which master has which slots, in the order of the slots.
type slotMap []slotRange

func sortedSlots(ranges []slotRange) slotMap {
	slices.SortFunc(ranges, func(a, b slotRange) int { return a.first - b.first })
	return ranges
}

// digest changes when a slot gets another master. It is never 0.
func (m slotMap) digest() uint32 {
	sum := crc32.NewIEEE()
	for _, owned := range m {
		_, _ = fmt.Fprintln(sum, owned.node, owned.first, owned.last) // a hash takes every write
	}
	return max(sum.Sum32(), 1)
}

// lowestSlots returns one slot of each master.
func (m slotMap) lowestSlots() (slots []uint16) {
	seen := make(map[string]bool)
	for _, owned := range m {
		if !seen[owned.node] {
			seen[owned.node] = true
			slots = append(slots, uint16(owned.first))
		}
	}
	return slots
}

// askNodes is a call of nodesSource on the master of slot. Like a scan, it has two
// keys so that it cannot follow ASK.
func (s *Store) askNodes(slot uint16) Command {
	return eval(nodesSource, []string{s.counterOf(slot), s.companion(slot, trialKey, "")})
}

// slotMap returns the map of a store whose layout is bySlot.
func (s *Store) slotMap(ctx context.Context) (slotMap, error) {
	if s.routes != nil {
		ranges, err := s.slotRanges(ctx)
		return sortedSlots(ranges), err
	}

	// A proxy may make up its own answer to CLUSTER NODES, so the servers behind it
	// are asked. They are one Cluster only if they agree.
	cmds := make([]Command, slotMapSamples)
	for i := range cmds {
		cmds[i] = s.askNodes(sampleSlot(i))
	}
	if err := s.sendAside(ctx, cmds); err != nil {
		return nil, err
	}
	first := sortedSlots(parseNodes(cmds[0].Reply))
	if len(first) == 0 {
		return nil, fmt.Errorf("%w: List cannot find the servers behind this address, since scripts may not call CLUSTER NODES; "+
			"allow +cluster|nodes if they are a Redis Cluster, or give the store a prefix with a hash tag", errors.ErrUnsupported)
	}
	for _, cmd := range cmds[1:] {
		if !slices.Equal(first, sortedSlots(parseNodes(cmd.Reply))) {
			return nil, errors.New("redisstore: List cannot find the servers behind this address, since they disagree about who has which slots")
		}
	}
	return first, nil
}

// requireSettled returns an error unless the master of slot still goes by the map
// with that digest, and is giving away no slot. After a scan of that master, it
// shows that every page came from it and that none of its keys had left.
func (s *Store) requireSettled(ctx context.Context, slot uint16, digest uint32) error {
	cmds := []Command{s.askNodes(slot)}
	if err := s.sendAside(ctx, cmds); err != nil {
		return err
	}
	// CLUSTER NODES notes a slot that is leaving as "[SLOT->-NODE]".
	if before, _, leaving := strings.Cut(cmds[0].Reply, "->-"); leaving {
		return fmt.Errorf("redisstore: List could miss keys while slot %s migrates; list again when it has moved", before[strings.LastIndex(before, "[")+1:])
	}
	now := sortedSlots(parseNodes(cmds[0].Reply))
	if len(now) == 0 {
		var err error
		if now, err = s.slotMap(ctx); err != nil {
			return err
		}
	}
	if now.digest() != digest {
		return errors.New("redisstore: List may have missed keys, since slots have changed masters; list again")
	}
	return nil
}

// sendAside sends commands outside any batch, and returns the first error.
func (s *Store) sendAside(ctx context.Context, cmds []Command) error {
	_, err := aside(ctx, func(ctx context.Context) (struct{}, error) {
		s.sendWatched(ctx, cmds)
		for _, cmd := range cmds {
			if cmd.Err != nil {
				return struct{}{}, s.classify(cmd.Err)
			}
		}
		return struct{}{}, nil
	})
	return err
}

// aside runs ask on a goroutine of its own, so that the caller can leave when ctx
// ends, whatever the client does. As with a batch, that costs no connection.
func aside[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	limit := time.Minute
	if deadline, ok := ctx.Deadline(); ok {
		limit = max(time.Until(deadline), routesTimeout)
	}
	answers := make(chan answer, 1)
	go func() {
		sending, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		value, err := ask(sending)
		answers <- answer{value, err}
	}()
	select {
	case a := <-answers:
		return a.value, a.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
