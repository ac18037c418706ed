package output

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

func TestEveryFormatLeadsWithAFailedRun(t *testing.T) {
	r := healthyReport()
	r.CommandStatus, r.Samples = 139, troubledReport().Samples
	const lead = "INCONCLUSIVE: the command ended with status 139"
	for format, pattern := range map[Format]string{
		Text: `\A` + lead, Markdown: `\A## qtrace: ` + lead, HTML: `(?s)<title>qtrace: ` + lead + `.*<h1>` + lead,
		Pprof: `\Aqtrace: ` + lead, Folded: `\A(\[inconclusive: the program failed\];.*\n)+\z`,
	} {
		text := written(t, format, r)
		if p, err := profile.ParseData([]byte(text)); format == Pprof && err == nil {
			text = p.Comments[0]
		}
		if !regexp.MustCompile(pattern).MatchString(text) || strings.Contains(text, "no queue faulted") {
			t.Errorf("%s:\n%s", format, text)
		}
	}
	if text := streamed(t, Perfetto, ""); !strings.Contains(text, `"name":"`+lead+`","s":"g"`) {
		t.Errorf("perfetto:\n%s", text)
	}
	before := troubledReport()
	before.Crashes = nil
	if text, tone := comparisonVerdict(report.Compare(before, r)); !strings.HasPrefix(text, "INCONCLUSIVE: AFTER") || tone != layout.Bad {
		t.Errorf("the comparison says %q (%s)", text, tone)
	}
}

func TestABlindSpotIsNeverGreen(t *testing.T) {
	r := healthyReport()
	r.Buffers = append(r.Buffers, report.Buffer{
		Identity: report.Identity{Kind: trace.KindDEVX}, Faults: report.PhaseCounts{Datapath: 64}, Residency: &report.Residency{Cold: 64},
	})
	for _, r.Mode = range []trace.Mode{trace.ModeRun, trace.ModeList} {
		if text, tone := verdict(r); !strings.Contains(text, "but the trace has 64 ") || tone == layout.Good {
			t.Errorf("%s: %q (%s)", r.Mode, text, tone)
		}
	}
}

func TestCrashesAreCountedPastThoseListed(t *testing.T) {
	r := healthyReport()
	r.Crashes, r.CrashCount = slices.Repeat(troubledReport().Crashes, 1024), 1500
	if text := written(t, Markdown, r); !strings.Contains(text, "1,500 crashes") || !strings.Contains(text, "1,480 more; --format json has the first 1,024") {
		t.Errorf("got\n%s", text)
	}
}

func TestADiffClaimsNoSavingFromBuffersThatDroppedOut(t *testing.T) {
	c := fixComparison()
	c.Total.Before.ResidentBytes, c.Total.After.ResidentBytes = 1<<20, 712<<10
	c.BuffersDiffer, c.PeakMemory = true, report.Change{Before: 5 << 20, After: 8 << 20}
	text := compared(t, Text, c)
	if !regexp.MustCompile(`(?m)^peak memory +3 MiB more .*\nin buffers +1 MiB → 712 KiB`).MatchString(text) || strings.Contains(text, "312 KiB") {
		t.Errorf("got\n%s", text)
	}
}

func TestAPageNamesTheRemedy(t *testing.T) {
	r := troubledReport()
	r.Findings[0].Remedy = "exec-first"
	for _, format := range []Format{Markdown, HTML} {
		if text := written(t, format, r); !strings.Contains(text, "Exec before touching it. (remedy exec-first)") {
			t.Errorf("%s:\n%s", format, text)
		}
	}
}
