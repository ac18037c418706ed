package probes

import (
	"strings"
	"testing"

	"qtrace/trace"
)

func TestAdviceOnMissedCallsNamesOnlyOtherHooksThatExist(t *testing.T) {
	for _, calls := range []trace.Mechanism{trace.MechanismFentry, trace.MechanismKprobe, trace.MechanismTracepoint} {
		for _, h := range []hooksInUse{{calls, true, true}, {calls, true, false}, {calls, false, true}} {
			for _, reason := range []string{h.preempted(), h.unpaired()} {
				_, advice, _ := strings.Cut(reason, "; ")
				if advice == "" || strings.Contains(advice, "--hooks "+calls.String()) || !h.hasKprobes && strings.Contains(advice, "kprobe") {
					t.Errorf("%+v: %s", h, reason)
				}
			}
		}
	}
}
