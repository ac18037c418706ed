package inguest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"qtrace/test/guest"
	"qtrace/test/harness"
	"qtrace/trace"
)

// Both are under one trace, since its start takes longest.
func TestWideALeakInPprofAndAChildThatRegistersAnew(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("holders")
	// hns changes a registration in place, and mlx5 replaces it.
	r, result := g.Trace("", harness.Sequence("holders hns_0 child | sed s/child/in-place/", "holders mlx5_0 child", "holders rxe0 grow 3"))
	r.RequireComplete(t)
	runs := parseHolders(result.Stdout)
	if result.Status != 0 || len(runs) != 3 {
		t.Fatal(result)
	}
	runs["in-place"].check(t, r)
	runs["child"].check(t, r)
	harness.Equal(t, "calls of the children", 2, len(slices.DeleteFunc(recordedEvents(g), func(e objectEvent) bool {
		return e.Action != "reregister" || e.Error != ""
	})))

	recording, grow := filepath.Join(g.Dir, harness.RecordingFile), runs["grow"]
	early, late := filepath.Join(t.TempDir(), "early.pb.gz"), filepath.Join(t.TempDir(), "late.pb.gz")
	flags := []string{recording, "-p", fmt.Sprint(grow.pid), "--format", "pprof"}
	harness.Replay(t, append(flags, "--to", startOfFirstCall(t, recording, "leaky").String(), "-o", early)...)
	harness.Replay(t, append(flags, "-o", late)...)
	held := func(flags ...string) map[string]int {
		stdout, _ := harness.Run(t, 0, "go", slices.Concat([]string{"tool", "pprof", "-top", "-unit=B", "-sample_index=held_bytes"}, flags, []string{late})...)
		bytes := map[string]int{}
		for _, row := range regexp.MustCompile(`(?m)^ *(-?\d+)B .* (\w+)$`).FindAllStringSubmatch(stdout, -1) {
			if _, isSite := grow.sites[row[2]]; isSite {
				bytes[row[2]] = int(harness.ParseNumber(t, row[1]))
			}
		}
		return bytes
	}
	want := map[string]int{"leaky": 4096 * grow.sites["leaky"].held, "cache": 4096 * grow.sites["cache"].held}
	harness.Equal(t, "what was added after start-up", want, held("-diff_base", early))
	want["pool"] = 4096 * grow.sites["pool"].held
	harness.Equal(t, "what is held", want, held())
}

func startOfFirstCall(t *testing.T, recording, site string) time.Duration {
	t.Helper()
	file, err := os.Open(recording)
	harness.Must(t, err)
	defer func() { harness.Must(t, file.Close()) }()
	reader, err := trace.NewReader(file)
	harness.Must(t, err)
	for {
		event, err := reader.Next()
		harness.Must(t, err)
		if call, ok := event.(*trace.Control); ok && call.Stack.CallSite() == site {
			return call.Time - call.Duration
		}
	}
}
