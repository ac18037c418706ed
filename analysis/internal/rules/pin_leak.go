package rules

import (
	"strings"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

const (
	leakBytes = 16 << 20
	// leakTime is what it takes to tell a leak from a pool.
	leakTime = time.Minute
)

func init() { register(report.RulePinLeak, newPinLeak) }

// newPinLeak joins the two signs of a leak, which have a file each.
func newPinLeak(l *ledger.Ledger, out findings.Sink) hooks {
	givenUp, growth := &givenUpPins{l, out, map[*ledger.Space]bool{}}, &heldGrowth{l, out}
	return hooks{
		on: ledger.Hooks{
			Dropped: givenUp.dropped, Deregistered: givenUp.deregistered, Event: givenUp.event, Woken: givenUp.catchUpWhenDue,
			ObjectBegan: func(o *ledger.Object) {
				givenUp.objectBegan(o)
				growth.began(o)
			},
			ObjectResized: growth.resized, ObjectEnded: growth.ended,
			SpaceEnding: func(p *ledger.Process, t time.Duration) {
				givenUp.judgeAtEnd(p, t)
				growth.judge(out.Fire, p, t)
			},
		},
		judge: func(draft findings.Sink) {
			seen := map[*ledger.Space]bool{}
			for _, p := range l.Processes() {
				if p.Live() && !seen[p.Space] {
					seen[p.Space] = true
					givenUp.judge(draft, p)
					growth.judge(draft.Record, p, l.Now)
				}
			}
		},
	}
}

// objectNoun names a type of object in a message.
func objectNoun(object trace.Object) string {
	switch object {
	case trace.ObjectMR:
		return "registration"
	case trace.ObjectDEVX:
		return "DEVX object"
	case trace.ObjectCQ, trace.ObjectQP, trace.ObjectSRQ, trace.ObjectWQ:
		return strings.ToUpper(object.String())
	default:
		return "object"
	}
}
