package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// minBatchTime keeps a caller's short deadline from costing the client a
	// healthy connection.
	minBatchTime = 2 * time.Second
	// maxBatchTime bounds a batch whose callers have no deadline.
	maxBatchTime = time.Minute
	// maxReplicaWait is well under the clients' default read timeouts.
	maxReplicaWait = time.Second
)

// script is the operations of one script call.
type script []*op

// exchange is one pipeline of scripts to one server.
type exchange struct {
	scripts    []script
	withSource bool          // send the script's text, which the server lacks
	wait       time.Duration // how long to wait for replicas, if at all
	redirect   error         // the redirection that took the place of that wait
}

// sendBatch finishes every operation. All of them or none wait for replicas.
func (s *Store) sendBatch(ops []*op, mixed bool) {
	now := time.Now()
	var patience time.Duration
	for _, o := range ops {
		if o.deadline.IsZero() {
			patience = maxBatchTime
		}
		patience = max(patience, o.deadline.Sub(now))
	}
	ctx := s.deadline.after(now.Add(max(patience, minBatchTime)))

	ex := exchange{scripts: s.pack(ops)}
	if ops[0].confirm {
		ex.wait = max(min(patience/2, maxReplicaWait), time.Millisecond)
	}
	if mixed {
		s.runAll(ctx, ex.apart(ex.scripts))
	} else {
		s.run(ctx, ex)
	}
}

// pack divides operations among as few scripts as the layout allows. None of a
// batch's callers has had its answer, so their order is free.
func (s *Store) pack(ops []*op) []script {
	// Those with a short cut go first. Releases lead, since they free keys and
	// memory for the rest.
	sorted := make([]*op, 0, maxBatch)
	for _, letter := range []byte("rae") {
		for _, o := range ops {
			if o.letter == letter {
				sorted = append(sorted, o)
			}
		}
	}
	for _, o := range ops {
		if o.letter < 'a' {
			sorted = append(sorted, o)
		}
	}
	copy(ops, sorted)
	if !s.sharded {
		return []script{ops}
	}
	slices.SortStableFunc(ops, func(a, b *op) int { return cmp.Compare(a.slot, b.slot) })
	scripts := make([]script, 0, len(ops))
	for start, i := 0, 1; i <= len(ops); i++ {
		if i == len(ops) || ops[i].slot != ops[start].slot {
			scripts, start = append(scripts, ops[start:i]), i
		}
	}
	return scripts
}

// apart returns an exchange like ex for each script.
func (ex exchange) apart(scripts []script) []exchange {
	all := make([]exchange, len(scripts))
	for i := range scripts {
		all[i] = ex
		all[i].scripts = scripts[i : i+1]
	}
	return all
}

func (s *Store) runAll(ctx context.Context, all []exchange) {
	var wg sync.WaitGroup
	for _, ex := range all {
		wg.Go(func() { s.run(ctx, ex) })
	}
	wg.Wait()
}

// run sends an exchange and finishes its operations. It sends a script again
// only if Redis turned it away unrun.
func (s *Store) run(ctx context.Context, ex exchange) {
	cmds := make([]Command, len(ex.scripts), len(ex.scripts)+1)
	for i, ops := range ex.scripts {
		cmds[i] = s.command(ops, ex.withSource)
	}
	if ex.wait > 0 {
		cmds = append(cmds, Command{Args: []string{"WAIT", strconv.Itoa(s.replicas), millis(ex.wait)}})
	}
	s.conn.Send(ctx, cmds)

	var unconfirmed error
	if ex.wait > 0 {
		unconfirmed = s.confirmation(cmds[len(cmds)-1], ex.wait)
	} else if ex.redirect != nil {
		unconfirmed = fmt.Errorf("redisstore: replicas cannot confirm a write to a slot that is moving: %w", ex.redirect)
	}

	var again []exchange
	var unknown []script
	for i, ops := range ex.scripts {
		err := cmds[i].Err
		switch {
		case err == nil:
			s.deliver(ops, cmds[i].Reply, unconfirmed)
			continue
		case hasCode(err, "NOSCRIPT ") && !ex.withSource:
			unknown = append(unknown, ops)
			continue
		case isRedirect(err) && s.routes != nil && len(cmds) > 1:
			// Alone, the script follows the redirection, and WAIT cannot.
			alone := exchange{scripts: []script{ops}, withSource: ex.withSource}
			if ex.wait > 0 {
				alone.redirect = err
			}
			again = append(again, alone)
		case (isMigrating(err) || hasCode(err, "NOPERM ")) && len(ops) > 1:
			// One operation's keys may be to blame.
			again = append(again, ex.apart(slices.Collect(slices.Chunk(ops, 1)))...)
		default:
			failed := outcome{err: s.classify(err)}
			for _, o := range ops {
				o.finish(failed)
			}
		}
		if s.routes != nil {
			s.routes.doubt()
		}
	}
	if len(unknown) > 0 {
		ex.scripts, ex.withSource = unknown, true
		ex.wait -= ex.wait / 2 // the first WAIT may have taken half of the callers' time
		again = append(again, ex)
	}
	if len(again) > 0 {
		s.runAll(ctx, again)
	}
}

// confirmation reads the outcome of WAIT.
func (s *Store) confirmation(wait Command, timeout time.Duration) error {
	if wait.Err != nil {
		err := fmt.Errorf("redisstore: waiting for replicas: %w", wait.Err)
		if isRefusal(err) {
			return s.classify(err)
		}
		return err // whatever became of WAIT, the script may have run
	}
	n, err := strconv.Atoi(wait.Reply)
	if err != nil {
		return malformed(wait.Reply)
	}
	if n < s.replicas {
		return fmt.Errorf("redisstore: %d of %d replicas confirmed the write within %v", n, s.replicas, timeout.Round(time.Millisecond))
	}
	return nil
}

// deliver gives each operation its line of a script's reply.
func (s *Store) deliver(ops script, reply string, unconfirmed error) {
	var err error
	if strings.Count(reply, "\n") != len(ops)-1 {
		err = malformed(reply)
	}
	for _, o := range ops {
		out := outcome{err: err, unconfirmed: unconfirmed}
		out.line, reply, _ = strings.Cut(reply, "\n")
		if text, failed := strings.CutPrefix(out.line, replyError); failed && err == nil {
			out.err = s.classify(errors.New(text))
		}
		o.finish(out)
	}
}
