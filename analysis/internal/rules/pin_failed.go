package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var fixPin = findings.NewRemedy("raise-memlock", "raise the limit (ulimit -l unlimited; LimitMEMLOCK=infinity for a systemd unit; --ulimit memlock=-1 for a container), "+
	"pin less, or grant CAP_IPC_LOCK, which does not count inside a user namespace such as a rootless container")

func init() { register(report.RulePinFailed, newPinFailed) }

func newPinFailed(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Event: func(event trace.Event, _ *ledger.Buffer) {
		if e, ok := event.(*trace.Pin); ok && e.Errno != 0 {
			checkPinFailure(l, out, l.Process(e.PID), e)
		}
	}}}
}

func checkPinFailure(l *ledger.Ledger, out findings.Sink, p *ledger.Process, e *trace.Pin) {
	request := l.Pages(e.Range).Bytes()
	if !l.RefusedByMemlock(e) {
		return
	}
	b := p.Buffers.BufferAt(e.Start)
	if b != nil && !b.IsAnnounced() {
		b = nil
	}
	out.Fire(findings.Firing{
		Process: p, Head: e.Header, Buffer: b, Stack: e.Stack, Remedy: fixPin,
		Message: func() string {
			what := layout.Bytes(request) + " at " + report.Address(e.Start).String()
			if b != nil {
				what += " (" + b.Name() + ")"
			}
			return fmt.Sprintf("a request to pin %s%s failed with %s: the memlock limit is %s, and %s is in use",
				what, where(p, e.Stack, e.TID), ledger.ErrnoName(e.Errno), layout.Bytes(e.MemlockLimit), layout.Bytes(e.PinnedBytes))
		},
	})
}
