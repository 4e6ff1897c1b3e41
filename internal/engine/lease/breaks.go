package lease

import (
	"time"

	"github.com/locker/locker/backend"
)

// A survey is a pass over the held leases. The client starts to listen for breaks once
// two surveys have found the same lease. So it is listening within a second of that
// grant, and a client whose holds are all short never subscribes.
const surveyPause = 350 * time.Millisecond

func (k *Keeper) planSurveyLocked(now instant) {
	if !k.listening && len(k.schedule) > 0 {
		k.survey = min(k.survey, now+surveyPause)
		k.wakeLocked(k.survey, now)
	}
}

func (k *Keeper) surveyLocked(now instant) {
	defer k.planSurveyLocked(now)
	if now < k.survey {
		return
	}
	k.survey = never
	for _, n := range k.schedule {
		if n.Value.surveyed {
			k.listening = true
			k.life.Go(func() { k.features.ListenBreaks(k.life.Open, k.noteBreak) })
			return
		}
		n.Value.surveyed = true
	}
}

func (k *Keeper) noteBreak(key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.broken == nil {
		k.broken = make(map[string]struct{})
		k.life.Go(k.checkBreaks)
	}
	k.broken[key] = struct{}{}
}

// checkBreaks asks the store about each lease that a notice has named, since a notice is
// only a hint. Breaks are rare, so a search of all leases serves better than an index
// that every grant would pay for.
func (k *Keeper) checkBreaks() {
	for {
		k.mu.Lock()
		broken := k.broken
		k.broken = nil
		if len(broken) > 0 {
			k.broken = make(map[string]struct{})
		}
		k.mu.Unlock()
		if len(broken) == 0 {
			return
		}

		for _, n := range k.held() {
			l := n.Value
			if _, named := broken[l.Key[:min(len(l.Key), backend.BreakNoticeBytes)]]; named {
				_ = l.ifHeld(func(now instant) { // one that has ended needs no check
					l.broken = true
					l.verifyLocked(now)
				})
			}
		}
	}
}
