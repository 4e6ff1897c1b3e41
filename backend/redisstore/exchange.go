package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxReplicaWait is well under the clients' default read timeouts.
	maxReplicaWait = time.Second
	// maxRedirects is how many of an exchange's scripts follow redirections at once.
	maxRedirects = 32
	// maxMeetings stops a script that finds a new server each time it is sent.
	maxMeetings = 8
)

// script is the operations of one script call.
type script []*op

func (ops script) program() *program {
	if ops[0].name == opBeat {
		return heartbeatProgram
	}
	return mainProgram
}

// sources says which of an exchange's scripts carry their program's text.
type sources int

const (
	noSources   sources = iota
	firstSource         // which serves the rest of a pipeline, since a batch has one program
	allSources          // for a proxy that divides a pipeline among servers
)

// exchange is one pipeline of scripts to one server.
type exchange struct {
	scripts  []script
	sources  sources
	wait     time.Duration // how long to wait for replicas, if at all
	redirect error         // the redirection that took the place of that wait
	meetings int           // how often its scripts were sent again after meeting a server
}

// send finishes a batch of operations for one server.
func (s *Store) send(ctx context.Context, ops []*op) error {
	return s.run(ctx, exchange{wait: replicaWait(ops), scripts: s.pack(ops)})
}

// replicaWait returns how long a batch waits for replicas, which is half of its callers'
// time at most. Either all of a batch's operations wait for them, or none does.
func replicaWait(ops []*op) time.Duration {
	if !ops[0].confirm {
		return 0
	}
	wait := time.Millisecond
	for _, o := range ops {
		if o.Deadline().IsZero() {
			return maxReplicaWait
		}
		wait = max(wait, time.Until(o.Deadline())/2)
	}
	return min(wait, maxReplicaWait)
}

// pack divides operations among as few scripts as the layout allows.
func (s *Store) pack(ops []*op) []script {
	order(ops)
	if s.sharded {
		slices.SortStableFunc(ops, func(a, b *op) int { return cmp.Compare(a.slot, b.slot) })
	}
	var scripts []script
	for start, i := 0, 1; i <= len(ops); i++ {
		if i == len(ops) || i-start == maxPerScript || ops[i].alone || ops[start].alone || s.sharded && ops[i].slot != ops[start].slot {
			scripts, start = append(scripts, ops[start:i]), i
		}
	}
	return scripts
}

// run sends an exchange and finishes its operations. It sends a script again
// only if Redis turned it away unrun. It returns an error that some of them
// failed with, if there is one.
func (s *Store) run(ctx context.Context, ex exchange) (failure error) {
	defer func() {
		if failure != nil {
			s.servers.noteFailure()
		}
	}()
	var refusal error
	if ex.scripts, refusal = s.screen(ctx, ex.scripts); len(ex.scripts) == 0 {
		return refusal
	}
	cmds := make([]Command, len(ex.scripts), len(ex.scripts)+1)
	for i, ops := range ex.scripts {
		cmds[i] = s.command(ops, i == 0 && ex.sources == firstSource || ex.sources == allSources)
	}
	if ex.wait > 0 {
		cmds = append(cmds, Command{Args: []string{"WAIT", strconv.Itoa(s.replicas), millis(ex.wait)}})
	}
	f := s.followScripts(ex, cmds[0].Args[cmds[0].KeyIndex])
	s.conn.Send(ctx, cmds)
	awaited := f.land(cmds[0].Err)
	s.leaveDemoted(ctx, cmds) // even after a late reply, or a slow client would never leave
	if !awaited {
		return errSilent
	}
	return s.settle(ctx, ex, cmds)
}

// abandon fails the scripts of an exchange whose connection is silent. Its sender may be
// stuck in the client for seconds more, so another takes its place.
func (s *Store) abandon(scripts []script) {
	s.servers.noteFailure()
	if s.routes != nil {
		s.routes.doubt()
	}
	scripts[0][0].WriteOff()
	for _, ops := range scripts {
		for _, o := range ops {
			o.finish(outcome{err: errSilent})
		}
	}
}

// settle is the part of run that follows the replies.
func (s *Store) settle(ctx context.Context, ex exchange, cmds []Command) error {
	var unconfirmed error
	if ex.wait > 0 {
		unconfirmed = s.confirmation(cmds[len(cmds)-1], ex.wait)
	} else if ex.redirect != nil {
		unconfirmed = fmt.Errorf("redisstore: replicas cannot confirm a write to a slot that is moving: %w", ex.redirect)
	}

	failure := unconfirmed
	var again []exchange
	var unknown, unmet, singles []script
	for i, ops := range ex.scripts {
		err := cmds[i].Err
		switch d, described := parseDescription(cmds[i].Reply); {
		case err == nil && described && ex.meetings < maxMeetings:
			s.meet(ctx, d)
			unmet = append(unmet, ops)
			continue
		case err == nil:
			s.deliver(ops, cmds[i].Reply, unconfirmed)
			continue
		case hasCode(err, "NOSCRIPT ") && cmds[i].Args[0] == "EVALSHA":
			unknown = append(unknown, ops)
			continue
		case isRedirect(err) && s.routes != nil && len(cmds) > 1:
			// Alone, the script follows the redirection, and WAIT cannot.
			alone := exchange{scripts: []script{ops}}
			if ex.wait > 0 {
				alone.redirect = err
			}
			again = append(again, alone)
		case (isMigrating(err) || hasCode(err, "NOPERM ")) && len(ops) > 1:
			// The error may concern only one operation's keys, so each goes by itself.
			singles = slices.AppendSeq(singles, slices.Chunk(ops, 1))
		default:
			failure = s.classify(err)
			for _, o := range ops {
				o.finish(outcome{err: failure})
			}
		}
		if s.routes != nil {
			s.routes.doubt()
		}
	}

	// Each resend waits a third as long for replicas, because the first WAIT may have taken
	// half of the callers' time, and a first request to a server is sent three times. The
	// server lacks the script, then the store has yet to judge the server, and then it runs.
	ex.wait -= ex.wait * 2 / 3
	if len(unmet) > 0 {
		again = append(again, exchange{scripts: unmet, wait: ex.wait, redirect: ex.redirect})
	}
	if len(singles) > 0 {
		again = append(again, exchange{scripts: singles, wait: ex.wait, redirect: ex.redirect})
	}
	if len(unknown) > 0 {
		again = append(again, exchange{scripts: unknown, sources: min(ex.sources+1, allSources), wait: ex.wait, redirect: ex.redirect})
	}
	if len(again) == 0 {
		return failure
	}
	for i := range again {
		again[i].meetings = ex.meetings + min(len(unmet), 1)
	}
	return cmp.Or(failure, s.runAll(ctx, again))
}

// runAll runs exchanges side by side, and returns one of their errors.
func (s *Store) runAll(ctx context.Context, all []exchange) error {
	errs := make([]error, len(all))
	var taken atomic.Int64
	var wg sync.WaitGroup
	for range min(len(all), maxRedirects) {
		wg.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(all)); i = taken.Add(1) - 1 {
				errs[i] = s.run(ctx, all[i])
			}
		})
	}
	wg.Wait()
	return cmp.Or(errs...)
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
