package machine

import "time"

// tokenSet has tokens that each count until some time. Those times never fall from
// one add to the next.
type tokenSet struct {
	ends  map[string]time.Time
	added []tokenEnd // in order
}

type tokenEnd struct {
	token string
	ends  time.Time
}

func (s *tokenSet) add(token string, ends time.Time) {
	if s.ends == nil {
		s.ends = make(map[string]time.Time)
	}
	s.ends[token], s.added = ends, append(s.added, tokenEnd{token, ends})
}

func (s *tokenSet) has(token string) bool {
	_, ok := s.ends[token]
	return ok
}

func (s *tokenSet) expire(now time.Time) {
	for len(s.added) > 0 && !s.added[0].ends.After(now) {
		if token := s.added[0].token; !s.ends[token].After(now) {
			delete(s.ends, token)
		}
		s.added = s.added[1:]
	}
	if len(s.added) == 0 {
		*s = tokenSet{}
	}
}
