package rules

import (
	"fmt"
	"strings"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

const (
	raiseMemlock = "raise the limit (ulimit -l unlimited; LimitMEMLOCK=infinity for a systemd unit; --ulimit memlock=-1 for a container)"
	fewerDevices = "; each adapter pins a range anew, so use only those that the process needs (UCX_NET_DEVICES, NCCL_IB_HCA)"
)

var fixPin = findings.NewRemedy("raise-memlock",
	raiseMemlock+", pin less, or grant CAP_IPC_LOCK, which does not count inside a user namespace such as a rootless container")

func init() { register(report.RulePinFailed, newPinFailed) }

func newPinFailed(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Event: func(event trace.Event, _ *ledger.Buffer) {
		if e, ok := event.(*trace.Pin); ok && l.RefusedByMemlock(e) {
			firePinFailed(l, out, l.Process(e.PID), e)
		}
	}}}
}

func firePinFailed(l *ledger.Ledger, out findings.Sink, p *ledger.Process, e *trace.Pin) {
	b := p.Buffers.BufferAt(e.Start)
	if b != nil && !b.IsAnnounced() {
		b = nil
	}
	out.Fire(findings.Firing{
		Process: p, Head: e.Header, Buffer: b, Stack: e.Stack, Remedy: pinRemedy(p, e),
		Message: func() string {
			what := layout.Bytes(l.Pages(e.Range).Bytes()) + " at " + report.Address(e.Start).String()
			if b != nil {
				what += " (" + b.Name() + ")"
			}
			if e.For != trace.ObjectNone {
				what += " for " + oneObject(e.For) + onDevice(e.Device)
			}
			return fmt.Sprintf("a request to pin %s%s failed with %s: the memlock limit is %s, and %s is in use%s%s",
				what, whereVia(p, e.Stack, e.TID), ledger.ErrnoName(e.Errno), layout.Bytes(e.MemlockLimit), layout.Bytes(e.PinnedBytes),
				describeHolders(p, e.PinnedBytes), describeDoubleCharges(l, p, e))
		},
	})
}

func oneObject(object trace.Object) string {
	noun := objectNoun(object)
	if object == trace.ObjectSRQ || strings.HasPrefix(noun, "o") {
		return "an " + noun
	}
	return "a " + noun
}

func pinRemedy(p *ledger.Process, e *trace.Pin) findings.Remedy {
	text := fixPin.Text()
	switch e.UserNamespace {
	case trace.Yes:
		text = raiseMemlock + " before the process enters its user namespace, in which no capability lifts it; or pin less"
	case trace.No:
		text = raiseMemlock + ", pin less, or grant CAP_IPC_LOCK"
	case trace.Unknown:
	}
	if isPinnedOnAnotherDevice(p, e) {
		text += fewerDevices
	}
	return fixPin.Worded(text)
}

func isPinnedOnAnotherDevice(p *ledger.Process, e *trace.Pin) bool {
	const maxLooked = 64 // a program may try again and again
	looked := 0
	for piece := range p.Buffers.Within(e.Range) {
		if b := piece.Buffer; e.Device != "" && b.PinnedNow() && b.ID.Device != "" && b.ID.Device != e.Device {
			return true
		}
		if looked++; looked == maxLooked {
			break
		}
	}
	return false
}
