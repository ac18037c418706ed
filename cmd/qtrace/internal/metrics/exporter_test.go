package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

func started(options analysis.Options) *Exporter {
	e := New(options)
	e.Add(tracetest.Lap{}.Start())
	return e
}

func (e *Exporter) live(lap tracetest.Lap) {
	for event := range lap.Live() {
		e.Add(event)
	}
}

func scrape(t *testing.T, e *Exporter, want ...string) string {
	t.Helper()
	response := httptest.NewRecorder()
	e.Server().Handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	text := response.Body.String()
	if problems, err := promlint.New(response.Body).Lint(); response.Code != http.StatusOK || err != nil || len(problems) > 0 {
		t.Fatalf("status %d, %v, %v:\n%s", response.Code, err, problems, text)
	}
	for _, line := range want {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Fatalf("no line %s in:\n%s", line, text)
		}
	}
	return text
}

func TestCountersOutliveAProcessAndGaugesDoNot(t *testing.T) {
	e, lap := started(analysis.Options{}), tracetest.Lap{Device: "hns_0", Faults: 128}
	scrape(t, e, `qtrace_findings_total{rule="datapath-fault",severity="warning"} 0`, `qtrace_findings_total{rule="stale-pin",severity="error"} 0`,
		`qtrace_lost_events_total{type="fault"} 0`, `qtrace_blind_spots_total 0`)

	e.live(lap)
	h := trace.Header{PID: 812}
	e.Add(&trace.Tally{Header: h, Faults: 1000})
	e.Add(&trace.Advise{Header: h, Target: 812, Advice: trace.AdviceDontNeed, Errno: syscall.EINVAL})
	e.Add(&trace.Loss{Faults: 3, Others: 4, Reason: "the ring was full"})
	e.Add(&trace.Notice{Text: "no table for a driver", Incomplete: true})
	counters := []string{
		`qtrace_faults_total{cause="write-protect",device="hns_0",kind="sq",phase="datapath",verb="post_send"} 128`,
		`qtrace_faults_total{cause="unknown",device="none",kind="none",phase="none",verb="none"} 1000`,
		`qtrace_stall_seconds_bucket{device="hns_0",kind="sq",phase="datapath",le="1e-06"} 0`,
		`qtrace_stall_seconds_bucket{device="hns_0",kind="sq",phase="datapath",le="2.5e-06"} 128`,
		`qtrace_findings_total{rule="datapath-fault",severity="warning"} 128`,
		`qtrace_madvise_failures_total{advice="DONTNEED"} 1`,
		`qtrace_lost_events_total{type="fault"} 3`, `qtrace_lost_events_total{type="other"} 4`, `qtrace_blind_spots_total 1`,
	}
	scrape(t, e, append(counters, `qtrace_processes 1`, `qtrace_buffers{device="hns_0",kind="sq"} 1`, `qtrace_pinned_bytes{device="hns_0"} 524288`,
		`qtrace_live_findings{rule="datapath-fault",severity="warning"} 1`)...)

	e.Add(lap.Exit())
	if text := scrape(t, e, append(counters, `qtrace_processes 0`)...); strings.Contains(text, "qtrace_buffers{") || strings.Contains(text, "qtrace_live_findings{") {
		t.Errorf("an ended process is still in the gauges:\n%s", text)
	}
}

func TestScopeNarrowsFaultsButNotLosses(t *testing.T) {
	e := started(analysis.Options{Kinds: []trace.Kind{trace.KindCQ}})
	e.live(tracetest.Lap{Faults: 5})
	e.Add(&trace.Loss{Faults: 3})
	if text := scrape(t, e, `qtrace_lost_events_total{type="fault"} 3`); strings.Contains(text, `kind="sq"`) {
		t.Errorf("a kind outside the scope is counted:\n%s", text)
	}
}

func TestLabelsAreBoundedText(t *testing.T) {
	e := started(analysis.Options{})
	churn := func(from, to int) int {
		for pid := from; pid < to; pid++ {
			e.live(tracetest.Lap{PID: pid, Device: fmt.Sprintf("\"}\n\xff\x1b%d", pid), Name: "secret", Faults: 1})
			e.Add(&trace.Advise{Header: trace.Header{PID: pid}, Target: pid, Advice: trace.Advice(1000 + pid)})
		}
		text := scrape(t, e, fmt.Sprintf(`qtrace_buffers{device="other",kind="sq"} %d`, to-1-maxDevices))
		if strings.Contains(text, "\x1b") || !utf8.ValidString(text) || strings.Contains(text, "secret") {
			t.Errorf("a process put its own bytes into the metrics:\n%s", text)
		}
		return strings.Count(text, "\n")
	}
	if few, many := churn(1, 100), churn(100, 1000); many != few {
		t.Errorf("the metrics grew from %d lines to %d", few, many)
	}
}
