package output

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

// leakyRun forks for some milliseconds, and holds some registrations of 1 MiB.
func leakyRun(fork int, held uint64) *report.Report {
	r := healthyReport()
	r.Start = r.Start.Add(time.Duration(fork) + time.Duration(held))
	r.Time = report.TimeAccount{Totals: []report.TimeTotal{{What: trace.ActivityFork, Spent: report.Spent{Count: 1, Total: time.Duration(fork) * time.Millisecond}}}}
	r.Owners = []report.Owner{{Object: trace.ObjectMR, CallSite: "open_session", Created: 200, Held: held, HeldBytes: held << 20, PeakBytes: held << 20, CreateTime: time.Millisecond}}
	r.Pinned.Bytes = []uint64{held << 20}
	return r
}

func leakyRuns(held uint64, forks ...int) (runs []*report.Report) {
	for _, fork := range forks {
		runs = append(runs, leakyRun(fork, held))
	}
	return runs
}

func wantLines(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
}

func TestOnePairSaysThatItIsOneRun(t *testing.T) {
	text := compared(t, Text, report.Compare(leakyRun(12, 200), leakyRun(18, 1)))
	wantLines(t, text, `\Apinned memory fell from 200 MiB to 1 MiB; no data-path fault`, `^open_session +mr +200 +200 → 1 +200 MiB → 1 MiB`,
		`^fork time +12 ms → 18 ms$`, `^one run +times vary`)
	if regexp.MustCompile(`s (more|less)`).MatchString(text) {
		t.Errorf("a difference of times is given as a fact:\n%s", text)
	}
}

func TestRepeatsAreShownAsBenchstatDoes(t *testing.T) {
	before := leakyRuns(1, 50, 52, 48, 55, 49, 51)
	wantLines(t, compared(t, Text, report.CompareRepeats(before, leakyRuns(1, 20, 21, 19, 22, 18, 23))),
		`\Afork time fell from 50 ms to 20 ms;`, `^fork time +50 ms ± 9% +20 ms ± 13% +-59.4% +0.002$`, `^pinned memory +1 MiB +1 MiB +no change$`,
		`^6 runs before and 6 after; the intervals have 95% confidence$`)
	wantLines(t, compared(t, Text, report.CompareRepeats(before, leakyRuns(1, 47, 53, 56, 46, 54, 57))), `\Ano data-path fault`, `^fork time .* no significant change +0\.\d+$`)
	wantLines(t, compared(t, Text, report.CompareRepeats(before[:3], before[2:5])), `too few runs`)
	wantLines(t, compared(t, Text, report.CompareRepeats(before, append(before[:5:5], before[0]))), `AFTER has one trace more than once`)
}

func TestEveryFormatSaysThatASideWasWarmed(t *testing.T) {
	after := healthyReport()
	after.Warming = new(report.Warming)
	for format := range Format(len(formats)) {
		if format.Compares() {
			wantLines(t, compared(t, format, report.Compare(troubledReport(), after)), "AFTER was warmed by qtrace, so its lack of faults")
		}
	}
}

func TestACommitMessageIsASCIIIn72Columns(t *testing.T) {
	odd := leakyRun(90, 300)
	odd.Findings = troubledReport().Findings
	appendToStrings(reflect.ValueOf(odd), "\n--- 環 µ\x1b\xff # "+strings.Repeat("long", 30))
	for _, c := range []*report.Comparison{
		fixComparison(), report.Compare(odd, leakyRun(1, 1)), report.Compare(troubledReport(), odd),
		report.CompareRepeats(leakyRuns(200, 500, 520, 480), leakyRuns(1, 2, 3)),
	} {
		heading, body, _ := strings.Cut(compared(t, Commit, c), "\n")
		wantLines(t, heading, `^Measured with qtrace, (one run on each side|medians of 3 and 2 runs):$`)
		for line := range strings.SplitSeq(body, "\n") {
			wantLines(t, line, `\A(  [ -~]{0,69}[!-~])?\z`)
		}
	}
	wantLines(t, compared(t, Commit, fixComparison()), `^  sq +2 +192 -> 0`, `403 us -> 0`, `^  remains +datapath-fault`)
}
