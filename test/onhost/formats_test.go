package onhost

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"qtrace/test/harness"
)

func TestFormatsAgreeWithTheReport(t *testing.T) {
	ring := traceRingwriter(t, "-p", "100")
	all := ring.report.Faults()
	if got := ring.report.Datapath("sq"); got != 100 || ring.faults != 100 {
		t.Fatalf("the report has %d faults on the ring and the workload %d, want 100", got, ring.faults)
	}

	t.Run("pprof", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "faults.pb.gz")
		harness.Replay(t, ring.recording, "--format", "pprof", "-o", path)
		pprof := func(flags ...string) string {
			stdout, _ := harness.Run(t, 0, "go", append(append([]string{"tool", "pprof", "-top", "-nodefraction=0"}, flags...), path)...)
			return stdout
		}
		var stalls struct {
			Stall int `json:"stall_ns"`
		}
		harness.Must(t, json.Unmarshal(ring.report.Raw, &stalls))
		harness.Must(t, harness.Match(pprof(), fmt.Sprintf(`accounting for %d, 100%% of %[1]d total`, all)))
		harness.Must(t, harness.Match(pprof("-tagfocus=kind=^sq$"), `accounting for 100,`, `^ +100 .* post_entries$`, ` 100 +\S+% +send_batch$`))
		harness.Must(t, harness.Match(pprof("-sample_index=stall", "-unit=ns"), fmt.Sprintf(` of %dns total`, stalls.Stall)))
	})

	t.Run("folded", func(t *testing.T) {
		folded, sum := harness.Replay(t, ring.recording, "--format", "folded"), 0
		for line := range strings.Lines(folded) {
			n, err := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]))
			harness.Must(t, err)
			sum += n
		}
		if sum != all {
			t.Errorf("the stacks add up to %d faults, want %d", sum, all)
		}
		harness.Must(t, harness.Match(folded, `;main;send_batch;post_entries;\[sq datapath\] 100$`))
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
		for line := range strings.Lines(harness.Replay(t, ring.recording, "--format", "jsonl")) {
			events = append(events, event{})
			harness.Must(t, json.Unmarshal([]byte(line), &events[len(events)-1]))
		}
		count(t, events)
	})
	t.Run("perfetto", func(t *testing.T) {
		var file struct{ TraceEvents []struct{ Args event } }
		harness.Must(t, json.Unmarshal([]byte(harness.Replay(t, ring.recording, "--format", "perfetto")), &file))
		var events []event
		for _, e := range file.TraceEvents {
			events = append(events, e.Args)
		}
		count(t, events)
	})

	t.Run("saved JSON", func(t *testing.T) {
		for _, format := range []string{"text", "json", "markdown"} {
			if got, want := harness.Replay(t, ring.json, "--format", format), harness.Replay(t, ring.recording, "--format", format); got != want {
				t.Errorf("from the JSON report:\n%s\nfrom the recording:\n%s", got, want)
			}
		}
	})

	t.Run("filters", func(t *testing.T) {
		var times []int
		for line := range strings.Lines(harness.Replay(t, ring.recording, "--format", "jsonl", "--kind", "sq")) {
			var e struct {
				event
				Time int `json:"time_ns"`
			}
			if harness.Must(t, json.Unmarshal([]byte(line), &e)); e.Type == "fault" && e.Kind == "sq" {
				times = append(times, e.Time)
			}
		}
		from, to := fmt.Sprint(times[10]-1, "ns"), fmt.Sprint(times[39]+1, "ns")
		pid := strconv.Itoa(ring.report.Processes[0].PID)
		if got := harness.ParseReport(t, []byte(harness.Replay(t, ring.recording, "--format", "json", "-p", pid, "--from", from, "--to", to))); got.Datapath("sq") != 30 {
			t.Errorf("%d faults between the 11th and the 40th", got.Datapath("sq"))
		}
		for _, filter := range [][]string{{"-p", "4194305"}, {"--from", "1h"}, {"--from", "2ms", "--to", "1ms"}} {
			harness.Run(t, 1, harness.Qtrace(t), append([]string{"report", ring.recording}, filter...)...)
		}
	})
}

func TestDiffOfColdAndPopulated(t *testing.T) {
	cold, warm, qtrace := traceRingwriter(t), traceRingwriter(t, "-w"), harness.Qtrace(t)
	text, _ := harness.Run(t, 0, qtrace, "diff", cold.recording, warm.recording, "--fail-on", "regression")
	harness.Must(t, harness.Match(text, `\Adata-path faults fell from 64 to 0; 64 moved to populate`, `^sq +1 +64 → 0 +0 → 64 `))
	if fromJSON, _ := harness.Run(t, 0, qtrace, "diff", cold.json, warm.json); fromJSON != text {
		t.Errorf("from JSON reports:\n%s\nfrom recordings:\n%s", fromJSON, text)
	}
	text, _ = harness.Run(t, 3, qtrace, "diff", warm.json, cold.recording, "--fail-on", "regression")
	harness.Must(t, harness.Match(text, `\Adata-path faults rose from 0 to 64`, `^regression `))
	harness.Run(t, 3, qtrace, "diff", warm.json, cold.json, "--fail-on", "regression", "--kind", "sq")
	harness.Run(t, 4, qtrace, "diff", warm.json, cold.recording, "--fail-on", "regression", "--kind", "cq")
	harness.Run(t, 2, qtrace, "diff", cold.json)
	harness.Run(t, 2, qtrace, "diff", cold.json, warm.json, "--format", "pprof")

	harness.Run(t, 2, qtrace, "diff", cold.json, warm.json, "-o", warm.json)
	if kept, _ := os.ReadFile(warm.json); string(kept) != string(warm.report.Raw) {
		t.Error("-o replaced an input")
	}
}
