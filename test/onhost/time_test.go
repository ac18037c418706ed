package onhost

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"qtrace/test/harness"
)

// A request is what workloads/request.c says of one, by its own clock.
type request struct {
	begin, end time.Time
	queued     time.Duration // waiting for a CPU
	computed   time.Duration
	faults     int
}

func (q request) window() []string {
	return []string{"--from", q.begin.Format(time.RFC3339Nano), "--to", q.end.Format(time.RFC3339Nano)}
}

type spent struct {
	What     string
	TID, PID int
	CallSite string `json:"call_site"`
	Count    int
	Total    time.Duration `json:"total_ns"`
}

type accountOf struct {
	Time struct {
		Totals, Threads []spent
		CallSites       []spent `json:"call_sites"`
	}
}

func traceRequests(t *testing.T) (recording string, requests map[string]request) {
	t.Helper()
	harness.Workload(t, "request")
	m := harness.Host(t)
	requests = map[string]request{}
	for line := range strings.Lines(m.Run("qtrace run " + harness.LargeRing + "-o report.txt --record requests.qt -- request")) {
		var name string
		var q request
		var begin, end int64
		_, err := fmt.Sscan(line, &name, &begin, &end, &q.queued, &q.computed, &q.faults)
		harness.Must(t, err)
		q.begin, q.end = time.Unix(0, begin), time.Unix(0, end)
		requests[name] = q
	}
	return filepath.Join(m.Dir, "requests.qt"), requests
}

func TestTheAccountOfARequestIsItsOwnClock(t *testing.T) {
	recording, requests := traceRequests(t)
	replay := func(q request, flags ...string) string {
		return harness.Replay(t, append(append(q.window(), flags...), recording)...)
	}
	for _, c := range []struct {
		name, site, verdict string
		share, atSite       float64
	}{
		{"calls", "rebuild_cache", `lost in \d+ (m\w+ call|fork|fault)`, 0.9, 0.9},
		{"waits", "read_lazy_pages", `lost in \d+ faults from read_lazy_pages`, 0.9, 0.9},
		{"ring", "fill_ring", `lost in [\d,]+ faults from fill_ring`, 0.9, 0.9},
		// If the tracer falls behind, only the first faults have a stack.
		{"writes", "fill_table", `lost in [\d,]+ faults`, 0.9, 0.005},
		{"flood", "scan_table", `lost in [\d,]+ faults`, 0.9, 0.005},
		// The account must leave out the work between its faults.
		{"computes", "compute", `lost in [\d,]+ faults`, 0, 0},
	} {
		q := requests[c.name]
		var got accountOf
		harness.ParseReport(t, []byte(replay(q, "--format", "json"))).Decode(&got)
		var lost, atSite time.Duration
		var count int
		for _, thread := range got.Time.Threads {
			if thread.TID == thread.PID && thread.Total > lost { // the child of the fork has far less
				lost, count = thread.Total, thread.Count
			}
		}
		for _, site := range got.Time.CallSites {
			if site.CallSite == c.site || site.CallSite == "map" {
				atSite += site.Total
			}
		}
		// A wait for the CPU is in the account only if it came inside a fault or a call.
		clock := q.end.Sub(q.begin) - q.computed
		t.Logf("%s: %v of %v (%.1f%%), of which %v waiting for a CPU", c.name, lost, clock, 100*float64(lost)/float64(clock), q.queued)
		if lost > clock+q.computed/10 || float64(lost) < c.share*float64(clock-q.queued) || float64(atSite) < c.atSite*float64(lost) {
			t.Errorf("%s: the account has %v, %v of it from %s; the request took %v, and waited %v for a CPU", c.name, lost, atSite, c.site, clock, q.queued)
		}
		// The last millisecond of a flood is sent only with the thread's next fault.
		if c.name == "flood" && (count > q.faults*101/100 || count < q.faults*95/100) {
			t.Errorf("the account has %d faults, and getrusage %d", count, q.faults)
		}
		harness.Must(t, harness.Match(replay(q), `\A[\d.]+ .?s `+c.verdict))
	}

	idle := requests["sleeps"]
	idle.begin, idle.end = idle.begin.Add(time.Millisecond), idle.end.Add(-time.Millisecond)
	harness.Must(t, harness.Match(replay(idle), `\Amemory was not the cause: `))

	lines := harness.Replay(t, recording, "--event-type", "fault", "--min-duration", "15 ms", "-o", os.DevNull)
	harness.Equal(t, "slow faults among the events", 8, strings.Count(lines, "call_site=read_lazy_pages"))
	if all := strings.Count(lines, "\n"); all != strings.Count(lines, " fault ") || strings.Contains(lines, "µs") {
		t.Errorf("the filter let other events through:\n%s", lines)
	}
}

func TestAFaultThatWaitsNamesItsBlocker(t *testing.T) {
	m := harness.Host(t)
	output := m.Run(harness.RunToReport + "--record run.qt -- " + harness.Workload(t, "delays") + " fork")
	// A line has the address of a fault that the workload saw waiting, and the thread that forked.
	witnessed := regexp.MustCompile(`(?m)^fork (0x\w+) (\d+) `).FindStringSubmatch(output)
	if witnessed == nil {
		t.Fatalf("the workload saw no fault wait:\n%s", output)
	}
	events := harness.Replay(t, m.Dir+"/run.qt", "--format", "jsonl", "--event-type", "fault", "--min-duration", "100us")
	for line := range strings.Lines(events) {
		var fault struct {
			Address  string
			TID      int
			Time     time.Duration `json:"time_ns"`
			Duration time.Duration `json:"duration_ns"`
		}
		if harness.Must(t, json.Unmarshal([]byte(line), &fault)); fault.Address != witnessed[1] {
			continue
		}
		var got struct {
			Time struct {
				Longest []struct {
					spent
					Reason  string
					Blocker spent
				}
			}
		}
		window := []string{m.Dir + "/run.qt", "--from", fault.Time.String(), "--to", (fault.Time + fault.Duration).String()}
		harness.ParseReport(t, []byte(harness.Replay(t, append(window, "--format", "json")...))).Decode(&got)
		for _, d := range got.Time.Longest {
			if d.TID == fault.TID {
				harness.Equal(t, "the delay", "fault lock: fork from start_helper on "+witnessed[2],
					fmt.Sprintf("%s %s: %s from %s on %d", d.What, d.Reason, d.Blocker.What, d.Blocker.CallSite, d.Blocker.TID))
				return
			}
		}
	}
	t.Errorf("no delay is that of the fault at %s, among:\n%s", witnessed[1], events)
}
