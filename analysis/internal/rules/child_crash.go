package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

var fixChildTouch = findings.NewRemedy("keep-child-away", "keep the child away from its parent's RDMA memory: exec at once (posix_spawn), "+
	"copy what it needs before the fork, or let it open the device and create its own objects")

var fixGrown = findings.NewRemedy("deregister-before-mremap", "a mapping keeps its advice as it grows: deregister and undo the advice "+
	"before mremap or realloc, or give MADV_DOFORK to the new part")

func init() { register(report.RuleChildCrash, newChildCrash) }

func newChildCrash(_ *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Crashed: func(c *ledger.Crash) {
		if c.Withheld == nil {
			return
		}
		p, e := c.Process, c.Signal
		what, fix := explainWithheld(c.Withheld, e.Address)
		c.Memory = what
		if p.Software().Python {
			fix = fixPythonSpawn
		}
		out.Fire(findings.Firing{
			Process: p, Head: e.Header, Buffer: c.Withheld.Buffer, Stack: e.Stack, Remedy: fix,
			Message: func() string {
				fate := "died of"
				if e.Handled {
					fate = "caught"
				}
				return fmt.Sprintf("child %d of %d %s %s%s: %v is %s", p.PID, p.Parent, fate, ledger.SignalName(e.Signal),
					where(p, e.Stack, e.TID), report.Address(e.Address), what)
			},
		})
	}}}
}

// explainWithheld says what lay at address, and how to keep the child alive.
func explainWithheld(w *ledger.Withheld, address uint64) (what string, fix findings.Remedy) {
	switch b, m := w.Buffer, w.Mark; {
	case b == nil && m.Origin == ledger.MarkDriver:
		return "in a mapping that the driver keeps from children", fixChildTouch
	case b == nil && !m.Call.Contains(address):
		return "in memory that mremap added to " + extent(m.Call) + ", which holds no buffer and was made DONTFORK" + within(m.Stack), fixForLeak(m)
	case b == nil:
		return "in " + extent(m.Call) + ", which holds no buffer and was made DONTFORK" + within(m.Stack), fixForLeak(m)
	case w.Released:
		return "in memory that stayed DONTFORK after " + introduce(b) + " was released", fixForLeak(m)
	case m.Origin == ledger.MarkDriver:
		return "in " + introduce(b) + ", which the driver keeps from children", fixChildTouch
	case b.Contains(address):
		return "in " + introduce(b) + ", which is DONTFORK", fixChildTouch
	case !m.Call.Contains(address):
		return "in memory that mremap added to " + introduce(b) + ", and that took its DONTFORK", fixGrown
	case hasSpilled(b):
		return "beside " + introduce(b) + ", whose DONTFORK took the whole page", fixSpill
	default:
		return "in DONTFORK memory around " + introduce(b), fixChildTouch
	}
}
