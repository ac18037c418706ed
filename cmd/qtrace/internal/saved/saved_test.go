package saved

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

func recording(tb testing.TB, lap tracetest.Lap) []byte {
	tb.Helper()
	var file bytes.Buffer
	w := trace.NewWriter(&file)
	for event := range lap.Stream() {
		w.Write(event)
	}
	if err := w.Close(); err != nil {
		tb.Fatal(err)
	}
	return file.Bytes()
}

func save(tb testing.TB, dir, name string, data []byte) string {
	tb.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

func mustLoad(tb testing.TB, options Options, paths ...string) *report.Report {
	tb.Helper()
	r, err := Load(paths, options)
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

func TestMoments(t *testing.T) {
	// The lap starts at 23:59:59 +02:00, and faults once a millisecond for two seconds.
	path := save(t, t.TempDir(), "lap.qt", recording(t, tracetest.Lap{Faults: 2000}))
	for _, c := range []struct {
		from, to string
		faults   uint64
	}{
		{"500.5ms", "", 1500},
		{"", "0.0105s", 10},
		{"23:59:59.9005", "00:00:00.1005", 200},
		{"500.5 MS", "", 1500},
		{"11:59:59.9005 pm", "12:00:00.1005AM", 200},
		{"23:00", "01:00", 2000},
		{"2025-06-01T22:00:00.5005Z", "", 500},
		{"", "2025-06-01 23:59:59.0035+02:00", 3},
		{"2025-06-01 23:59:59.9005", "2025-06-02t00:00:00.1005", 200},
		{"2025-06-01 23:00 +0200", "2025-06-01 22:00:00.1005 UTC", 1100},
		{"", "23:59", 0},
		{"", "0s", 0},
	} {
		var options Options
		for moment, text := range map[*Moment]string{&options.From: c.from, &options.To: c.to} {
			if err := moment.UnmarshalText([]byte(text)); (err != nil) != (text == "") {
				t.Fatalf("%q: %v", text, err)
			}
		}
		if got := mustLoad(t, options, path).DatapathFaults(); got != c.faults {
			t.Errorf("from %q to %q: %d faults, want %d", c.from, c.to, got, c.faults)
		}
	}
	for _, text := range []string{"5", "-1s", "25:00", "2025-06-01", "2025-06-01 14:03 CST", "01/02/2025 14:03"} {
		if new(Moment).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was taken for a time", text)
		}
	}
}

func TestEventsOfAFolderComeEarliestFirst(t *testing.T) {
	dir := t.TempDir()
	for rank, late := range []time.Duration{2, 0, 1} {
		save(t, dir, fmt.Sprint(rank, ".qt"), recording(t, tracetest.Lap{Rank: rank, Late: late, Faults: 1 << rank}))
	}
	save(t, dir, "._0.qt", []byte("\x00\x05\x16\x07"))
	save(t, dir, "job.log", []byte("done"))
	var ranks []int
	r := mustLoad(t, Options{Scope: analysis.Options{Observer: func(event trace.Event, _ analysis.Attribution) {
		if start, ok := event.(*trace.Start); ok {
			ranks = append(ranks, start.Rank)
		}
	}}}, dir)
	if !slices.Equal(ranks, []int{1, 2, 0}) || r.DatapathFaults() != 7 || len(r.Warnings) > 0 {
		t.Errorf("ranks came as %v, with %d faults and the warnings %q", ranks, r.DatapathFaults(), r.Warnings)
	}
}

func TestACopyIsPointedOut(t *testing.T) {
	dir, lap := t.TempDir(), recording(t, tracetest.Lap{Faults: 3})
	r := mustLoad(t, Options{}, save(t, dir, "a.qt", lap), save(t, dir, "copy.qt", lap))
	if !slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.Contains(w, "copy.qt holds the same trace as") }) {
		t.Errorf("the warnings are %q", r.Warnings)
	}
}

func TestJSONReportsMergeWithRecordings(t *testing.T) {
	dir := t.TempDir()
	first := save(t, dir, "0.qt", recording(t, tracetest.Lap{Faults: 3}))
	second := save(t, dir, "1.qt", recording(t, tracetest.Lap{Rank: 1, Faults: 40}))
	encode := func(r *report.Report) []byte {
		data, err := json.MarshalIndent(r, "", "\t")
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	windows := "\ufeff\r\n" + strings.ReplaceAll(string(encode(mustLoad(t, Options{}, second))), "\n", "\r\n")
	saved := save(t, dir, "1.json", []byte(windows))
	if got, want := encode(mustLoad(t, Options{}, first, saved)), encode(mustLoad(t, Options{}, first, second)); !bytes.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if _, err := Load([]string{first, saved}, Options{Scope: analysis.Options{PIDs: []int{812}}}); err == nil || !strings.Contains(err.Error(), "1.json: --pid needs") {
		t.Errorf("a filter that cannot apply gave %v", err)
	}
}
