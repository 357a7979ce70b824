package caddyrobots

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	adviceInterval = time.Hour

	// A search crawler is in trouble once it has been refused for
	// refusalAlarm, with no pause longer than refusalPause.
	refusalAlarm    = 3 * time.Hour
	refusalPause    = time.Hour
	refusalReminder = 12 * time.Hour
)

// consequence is what a doubtful address led to.
type consequence uint8

const (
	guardClosed consequence = iota
	limitsOff
	unverifiable
)

var consequences = [...]string{
	guardClosed:  "refused a guarded path because the client's address cannot be believed",
	limitsOff:    "client limits stand down because visitors cannot be told apart",
	unverifiable: "cannot verify a crawler because its address is in doubt",
}

// advice holds the Unix time at which each warning may be logged again.
type advice [len(consequences)][doubts]atomic.Int64

// advise logs the remedy for a doubtful address, once an hour.
func (a *App) advise(what consequence, why doubt) {
	now := time.Now()
	due := &a.advice[what][why]
	if at := due.Load(); now.Unix() >= at && due.CompareAndSwap(at, now.Add(adviceInterval).Unix()) {
		a.logger.Warn(consequences[what], zap.String("remedy", remedies[why]))
	}
}

// searchRefusals follows the 429s of each verified search crawler.
type searchRefusals struct {
	mu      sync.Mutex
	streaks map[string]refusalStreak
}

type refusalStreak struct {
	since, last, warned time.Time
}

// noteSearchRefusal warns while there is time: after about two days of 429, pages leave the index.
func (a *App) noteSearchRefusal(d *decision, host string, now time.Time) {
	r := &a.state.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.streaks == nil {
		r.streaks = make(map[string]refusalStreak)
	}
	streak := r.streaks[d.agent.Name]
	if now.Sub(streak.last) > refusalPause {
		streak.since = now
	}
	if streak.last = now; now.Sub(streak.since) >= refusalAlarm && now.Sub(streak.warned) >= refusalReminder {
		streak.warned = now
		a.logger.Warn("a verified search crawler has been refused for hours, and may drop pages from its index; loosen the rule that names it",
			zap.String("bot", d.agent.Name), zap.String("host", host), zap.String("rule", d.rule), zap.Time("since", streak.since))
	}
	r.streaks[d.agent.Name] = streak
}
