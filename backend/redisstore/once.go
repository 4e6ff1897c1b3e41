package redisstore

import (
	"context"

	"github.com/locker/locker/backend"
)

func (s *Store) result(ctx context.Context, req backend.ResultRequest) (backend.Result, error) {
	out := s.complete(ctx, func() *op {
		o := s.newSideOp(opResult, req.Key)
		s.declare(o, recordKey, req.Key)
		s.declare(o, valueKey, req.Key)
		return o
	})
	if out.err != nil || out.line == replyOK {
		return backend.Result{}, out.err
	}
	reply, err := parseAcquire(out.line)
	if err != nil || reply.Outcome != backend.Done {
		return backend.Result{}, malformed(out.line)
	}
	return backend.Result{Done: true, Value: reply.Value}, nil
}

func (s *Store) forget(ctx context.Context, req backend.ForgetRequest) error {
	o := s.newSideOp(opForget, req.Key)
	o.confirm = s.replicas > 0
	s.declareRecord(o, req.Key)
	o.args = append(o.args, req.Record)
	return s.do(ctx, o).status()
}
