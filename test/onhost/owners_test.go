package onhost

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"qtrace/internal/tracetest"
	"qtrace/test/harness"
	"qtrace/trace"
)

// The recording is written here, since this machine has no device. test/inguest checks that real ones have such events.
func TestPprofShowsWhoHoldsMemoryAndWhatLeaked(t *testing.T) {
	lap := tracetest.Lap{Device: "mlx5_0"}
	events := slices.Concat([]trace.Event{lap.Start()}, lap.Create())
	for n := 1; n <= 30; n++ {
		events = append(events, lap.Register(n, map[bool]string{true: "build_pool", false: "open_session"}[n <= 20], trace.BackingPinned)...)
	}
	events = append(events, lap.Register(31, "map_table", trace.BackingOnDemand)...)
	events = append(events, lap.DeviceFault(31), lap.DeviceFault(31), &trace.Stop{Header: trace.Header{Time: lap.DeviceFault(32).Time}})
	var data bytes.Buffer
	w := trace.NewWriter(&data)
	for _, event := range events {
		w.Write(event)
	}
	harness.Must(t, w.Close())
	dir := t.TempDir()
	recording, early, late := filepath.Join(dir, "app.qt"), filepath.Join(dir, "early.pb.gz"), filepath.Join(dir, "late.pb.gz")
	harness.Must(t, os.WriteFile(recording, data.Bytes(), 0o600))
	harness.Replay(t, recording, "--to", "24s", "--format", "pprof", "-o", early)
	harness.Replay(t, recording, "--format", "pprof", "-o", late)

	pprof := func(flags ...string) string {
		stdout, _ := harness.Run(t, 0, "go", slices.Concat([]string{"tool", "pprof", "-top"}, flags, []string{late})...)
		return stdout
	}
	harness.Must(t, harness.Match(pprof("-sample_index=held_bytes"), `of 30MB total`, `cum%\n +20MB .* build_pool\n +10MB .* open_session\n +0 .* 30MB .* main$`))
	harness.Must(t, harness.Match(pprof("-sample_index=held_bytes", "-diff_base", early), `cum%\n +6MB .* open_session\n +0 .* main\n\z`))
	harness.Must(t, harness.Match(pprof("-sample_index=register_time"), `of 31ms total`, `^ +20ms .* build_pool$`))
	harness.Must(t, harness.Match(pprof("-sample_index=device_faults"), `^ +2 .* map_table$`))
}
