package analysis

import (
	"fmt"

	"qtrace/internal/layout"
	"qtrace/trace"
)

const fixPin = "raise the limit (ulimit -l unlimited; LimitMEMLOCK=infinity for a systemd unit; --ulimit memlock=-1 for a container), " +
	"grant CAP_IPC_LOCK, or pin less"

// checkPinFailure follows ib_umem_get: a limit of 0 is EPERM, and a request
// past any other is ENOMEM. Pages count each time that they are pinned.
func (a *Analyzer) checkPinFailure(p *process, e *trace.Pin) {
	request := a.pages(e.Range).Bytes()
	refused := e.Errno == errPermission && e.MemlockLimit == 0 ||
		e.Errno == errNoMemory && e.MemlockLimit != trace.Unlimited && e.PinnedBytes+request > e.MemlockLimit
	if !refused {
		return
	}
	b := p.buffers.bufferAt(e.Start)
	if b != nil && b.names[announcedName] == 0 {
		b = nil
	}
	a.fire(&a.findings, firing{
		rule: RulePinFailed, process: p, head: e.Header, buffer: b, stack: e.Stack, fix: fixPin,
		message: func() string {
			what := layout.Bytes(request) + " at " + Address(e.Start).String()
			if b != nil {
				what += " (" + b.name() + ")"
			}
			return fmt.Sprintf("a request to pin %s%s failed with %s: the memlock limit is %s, and %s is in use",
				what, p.where(e.Stack, e.TID), errnoName(e.Errno), layout.Bytes(e.MemlockLimit), layout.Bytes(e.PinnedBytes))
		},
	})
}
