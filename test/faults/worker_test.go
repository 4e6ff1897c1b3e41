package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/locker/locker"
	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/quorum"
	"github.com/locker/locker/backend/redisstore"
	"github.com/locker/locker/internal/testkit/adapters"
	"github.com/locker/locker/internal/testkit/testproc"
)

// An endpoint says how to reach a store.
type endpoint struct {
	Addrs        []string // of one server, or of the nodes of a quorum
	Cluster      []string
	Sentinels    []string
	MasterName   string
	Database     string            // the address of an SQL server, in place of all the above
	SQL          sqlKind           // of that server
	Replicas     int               // how many must confirm
	ReplicaReads bool              // a Cluster's client sends reads to replicas
	Proxies      map[string]string // by the address of the server behind each
}

// open connects through one of the adapters. The nodes of a quorum get that
// one and those after it.
func (e endpoint) open(adapter int) (backend.Backend, func()) {
	if e.SQL != "" {
		return openSQL[e.SQL](e.Database)
	}
	var opts []redisstore.Option
	if e.Replicas > 0 {
		opts = append(opts, redisstore.WithReplicas(e.Replicas))
	}
	var nodes []backend.Backend
	var closers []func()
	for i := range max(len(e.Addrs), 1) {
		cfg := adapters.Config{Cluster: e.Cluster, Sentinels: e.Sentinels, MasterName: e.MasterName, ReplicaReads: e.ReplicaReads, Dialer: e.dial}
		if len(e.Addrs) > 0 {
			cfg.Addr = e.Addrs[i]
		}
		store, closer := dial(adapters.All[(adapter+i)%len(adapters.All)], cfg, opts)
		nodes, closers = append(nodes, store), append(closers, closer)
	}
	closeAll := func() {
		for _, closer := range closers {
			closer()
		}
	}
	if len(nodes) == 1 {
		return nodes[0], closeAll
	}
	return must(quorum.New(nodes)), closeAll
}

// dial tries again, because a fault may strike the first connection.
func dial(a adapters.Adapter, cfg adapters.Config, opts []redisstore.Option) (*redisstore.Store, func()) {
	for start := time.Now(); ; time.Sleep(poll) {
		store, closer, err := a.Dial(cfg, opts...)
		if err == nil || time.Since(start) > patience {
			return must(store, err), closer
		}
	}
}

func (e endpoint) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if proxy, ok := e.Proxies[addr]; ok {
		addr = proxy
	}
	return (&net.Dialer{Timeout: time.Second}).DialContext(ctx, network, addr)
}

// orders are what a worker is started with.
type orders struct {
	load
	Store    endpoint
	Adapter  int
	HandOff  bool
	Resource string
	Seed     uint64
	Flaw     string // a key of flaws, or empty
}

// A worker is a process that uses locks, and reports all that it is told.
type worker struct {
	orders
	store    backend.Backend
	locks    *locker.Client
	resource resource
	demand   demand
}

func (w *worker) newClient() *locker.Client {
	opts := []locker.Option{
		locker.WithOperationTimeout(time.Second),
		locker.WithRetry(locker.ExponentialBackoff(time.Millisecond, 50*time.Millisecond)),
	}
	if w.HandOff {
		opts = append(opts, locker.WithLocalHandOff(20*time.Millisecond))
	}
	return locker.New(w.store, opts...)
}

// runWorker works until it is killed. The line "hold KEY" makes it take a key
// and wait for a fault, and the next line ends that hold. The line "burden"
// makes it carry one.
func runWorker(args []string) error {
	var o orders
	if err := json.Unmarshal([]byte(args[0]), &o); err != nil {
		return err
	}
	runtime.GOMAXPROCS(1) // the workers are many, and their threads would only spin
	store, _ := o.Store.open(o.Adapter)
	if o.Flaw != "" {
		store = flaws[o.Flaw].wrap(store)
	}
	w := &worker{orders: o, store: store, resource: openResource(o.Resource), demand: demand{keys: map[string]*spell{}}}
	w.locks = w.newClient()
	for i := range uint64(w.Callers) {
		go w.work(rand.New(rand.NewPCG(o.Seed, i)))
	}
	go w.resumeTickets()
	go func() {
		for range time.Tick(2 * poll) {
			flush()
		}
	}()

	for {
		line, err := testproc.ReadLine()
		if err != nil {
			return nil // the test is gone
		}
		if line == "burden" {
			go w.carryBurden()
			continue
		}
		finish := make(chan struct{})
		go func() { report("victim", w.holdForFault(strings.TrimPrefix(line, "hold "), finish)) }()
		_, _ = testproc.ReadLine()
		close(finish)
	}
}

// output is buffered, so a worker that is killed takes its last events with it.
// That leaves a part of the history, which is as legal as the whole.
var output struct {
	sync.Mutex
	bytes.Buffer
}

func emit(e event) {
	line := append(must(json.Marshal(e)), '\n')
	output.Lock()
	defer output.Unlock()
	output.Write(line)
}

// flush writes out the buffered events. A worker must call it before any act that the
// checker can explain only with those events.
func flush() {
	output.Lock()
	defer output.Unlock()
	must(output.WriteTo(os.Stdout))
}

func report(operation string, err error) (outcome string) {
	outcome = outcomeOK
	switch {
	case errors.Is(err, errFenced):
		outcome = outcomeFenced
	case errors.Is(err, locker.ErrLost):
		outcome = outcomeLost
	case errors.Is(err, locker.ErrBusy):
		outcome = outcomeBusy
	case errors.Is(err, locker.ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		outcome = outcomeUnavailable
	case err != nil:
		outcome = err.Error()
	}
	emit(event{Result: &result{operation, outcome}})
	return outcome
}
