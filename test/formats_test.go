package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestFormatsAgreeWithTheReport(t *testing.T) {
	ring := traceRingwriter(t, "-p", "100")
	all := ring.report.faults()
	if got := ring.report.datapath("sq"); got != 100 || ring.faults != 100 {
		t.Fatalf("the report has %d faults on the ring and the workload %d, want 100", got, ring.faults)
	}

	t.Run("pprof", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "faults.pb.gz")
		replayed(t, ring.recording, "--format", "pprof", "-o", path)
		pprof := func(flags ...string) string {
			stdout, _ := printed(t, 0, "go", append(append([]string{"tool", "pprof", "-top", "-nodefraction=0"}, flags...), path)...)
			return stdout
		}
		var stalls struct {
			Stall int `json:"stall_ns"`
		}
		must(t, json.Unmarshal(ring.report.raw, &stalls))
		must(t, lacking(pprof(), fmt.Sprintf(`accounting for %d, 100%% of %[1]d total`, all)))
		must(t, lacking(pprof("-tagfocus=kind=^sq$"), `accounting for 100,`, `^ +100 .* post_entries$`, ` 100 +\S+% +send_batch$`))
		must(t, lacking(pprof("-sample_index=stall", "-unit=ns"), fmt.Sprintf(` of %dns total`, stalls.Stall)))
	})

	t.Run("folded", func(t *testing.T) {
		folded, sum := replayed(t, ring.recording, "--format", "folded"), 0
		for line := range strings.Lines(folded) {
			n, err := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]))
			must(t, err)
			sum += n
		}
		if sum != all {
			t.Errorf("the stacks add up to %d faults, want %d", sum, all)
		}
		must(t, lacking(folded, `;main;send_batch;post_entries;\[sq datapath\] 100$`))
	})

	type event struct {
		Type, Kind string
		Faults     int
	}
	count := func(t *testing.T, events []event) {
		var faults, onRing int
		for _, e := range events {
			switch {
			case e.Type == "tally":
				faults += e.Faults
			case e.Type == "fault" && e.Kind == "sq":
				onRing++
			case e.Type == "fault":
				faults++
			}
		}
		if onRing != 100 || faults+onRing != all {
			t.Errorf("%d faults on the ring and %d in all, want 100 and %d", onRing, faults+onRing, all)
		}
	}
	t.Run("jsonl", func(t *testing.T) {
		var events []event
		for line := range strings.Lines(replayed(t, ring.recording, "--format", "jsonl")) {
			events = append(events, event{})
			must(t, json.Unmarshal([]byte(line), &events[len(events)-1]))
		}
		count(t, events)
	})
	t.Run("perfetto", func(t *testing.T) {
		var file struct{ TraceEvents []struct{ Args event } }
		must(t, json.Unmarshal([]byte(replayed(t, ring.recording, "--format", "perfetto")), &file))
		var events []event
		for _, e := range file.TraceEvents {
			events = append(events, e.Args)
		}
		count(t, events)
	})

	t.Run("saved JSON", func(t *testing.T) {
		for _, format := range []string{"text", "json", "markdown"} {
			if got, want := replayed(t, ring.json, "--format", format), replayed(t, ring.recording, "--format", format); got != want {
				t.Errorf("from the JSON report:\n%s\nfrom the recording:\n%s", got, want)
			}
		}
	})

	t.Run("filters", func(t *testing.T) {
		var times []int
		for line := range strings.Lines(replayed(t, ring.recording, "--format", "jsonl", "--kind", "sq")) {
			var e struct {
				event
				Time int `json:"time_ns"`
			}
			if must(t, json.Unmarshal([]byte(line), &e)); e.Type == "fault" && e.Kind == "sq" {
				times = append(times, e.Time)
			}
		}
		from, to := fmt.Sprint(times[10]-1, "ns"), fmt.Sprint(times[39]+1, "ns")
		pid := strconv.Itoa(ring.report.Processes[0].PID)
		if got := parseReport(t, []byte(replayed(t, ring.recording, "--format", "json", "-p", pid, "--from", from, "--to", to))); got.datapath("sq") != 30 {
			t.Errorf("%d faults between the 11th and the 40th", got.datapath("sq"))
		}
		for _, filter := range [][]string{{"-p", "4194305"}, {"--from", "1h"}, {"--from", "2ms", "--to", "1ms"}} {
			printed(t, 1, qtraceBinary(t), append([]string{"report", ring.recording}, filter...)...)
		}
	})
}

func TestDiffOfColdAndPopulated(t *testing.T) {
	cold, warm, qtrace := traceRingwriter(t), traceRingwriter(t, "-w"), qtraceBinary(t)
	text, _ := printed(t, 0, qtrace, "diff", cold.recording, warm.recording, "--fail-on", "regression")
	must(t, lacking(text, `\Adata-path faults fell from 64 to 0; 64 moved to populate`, `^sq +1 +64 → 0 +0 → 64 `))
	if fromJSON, _ := printed(t, 0, qtrace, "diff", cold.json, warm.json); fromJSON != text {
		t.Errorf("from JSON reports:\n%s\nfrom recordings:\n%s", fromJSON, text)
	}
	text, _ = printed(t, 3, qtrace, "diff", warm.json, cold.recording, "--fail-on", "regression")
	must(t, lacking(text, `\Adata-path faults rose from 0 to 64`, `^regression `))
	printed(t, 3, qtrace, "diff", warm.json, cold.json, "--fail-on", "regression", "--kind", "sq")
	printed(t, 4, qtrace, "diff", warm.json, cold.recording, "--fail-on", "regression", "--kind", "cq")
	printed(t, 2, qtrace, "diff", cold.json)
	printed(t, 2, qtrace, "diff", cold.json, warm.json, "--format", "pprof")

	printed(t, 2, qtrace, "diff", cold.json, warm.json, "-o", warm.json)
	if kept, _ := os.ReadFile(warm.json); string(kept) != string(warm.report.raw) {
		t.Error("-o replaced an input")
	}
}
