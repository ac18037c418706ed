package probes

import (
	"slices"
	"strings"
	"testing"
	"time"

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

func TestOnlyASkipCountThatStaysUpIsALoss(t *testing.T) {
	for name, c := range map[string]struct{ counts, lost []uint64 }{
		"no skip":                {[]uint64{0, 0, 0}, []uint64{0, 0, 0}},
		"a slow rescue":          {[]uint64{1, 1, 0, 0}, []uint64{0, 0, 0, 0}},
		"a loss":                 {[]uint64{1, 1, 1, 1}, []uint64{0, 0, 1, 0}},
		"a loss amid rescues":    {[]uint64{3, 1, 2, 1}, []uint64{0, 0, 1, 0}},
		"one loss after another": {[]uint64{1, 3, 3, 3, 3, 3}, []uint64{0, 0, 1, 0, 0, 2}},
	} {
		var skips skipCount
		var lost []uint64
		for i, count := range c.counts {
			lost = append(lost, skips.read(count, time.Unix(0, 0).Add(time.Duration(i)*time.Second/2)))
		}
		if !slices.Equal(lost, c.lost) {
			t.Errorf("%s: the counts %v, half a second apart, give the losses %v; want %v", name, c.counts, lost, c.lost)
		}
	}
}
