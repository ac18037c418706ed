package output

import (
	"strings"
	"testing"

	"qtrace/trace"
)

func TestAStallKeepsItsCallSite(t *testing.T) {
	const function = "Session::drain_completions"
	for depth := range 20 {
		r := healthyReport()
		stall := &r.Stalls[0]
		stall.Thread, stall.Buffer, stall.Verb = "progress-thread", "soft0 qp 1048576 doorbell"[:5+depth], trace.VerbPostSRQRecv
		stall.CallSite = strings.Repeat("storage::", depth) + function
		want := stall.CallSite
		if len(want) > 90 {
			want = function
		}
		if text := written(t, Text, r); !strings.Contains(text, want+"\n") || !strings.Contains(text, "post_srq_recv") {
			t.Errorf("the verb or %s is missing:\n%s", want, text)
		}
	}
}

func TestAnUnfinishedStallIsALowerBound(t *testing.T) {
	r := healthyReport()
	r.Stalls[0].Unfinished = true
	for _, format := range []Format{Text, Markdown, HTML} {
		if text := written(t, format, r); !strings.Contains(text, "worst stall 14 µs or more") || !strings.Contains(text, "≥ 14 µs") {
			t.Errorf("%s:\n%s", format, text)
		}
	}
}
