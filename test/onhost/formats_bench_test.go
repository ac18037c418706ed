package onhost

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"qtrace/internal/layout"
	"qtrace/internal/need"
	"qtrace/internal/tracetest"
	"qtrace/test/harness"
	"qtrace/trace"
)

func saveRecording(b *testing.B, path string, events iter.Seq[trace.Event]) {
	b.Helper()
	file, err := os.Create(path)
	harness.Must(b, err)
	w := trace.NewWriter(file)
	for event := range events {
		w.Write(event)
	}
	harness.Must(b, errors.Join(w.Close(), file.Close()))
}

// timeReport runs the whole command, and adds its peak memory to the benchmark's figures.
func timeReport(b *testing.B, path string, faults int) {
	b.Helper()
	qtrace, peak := harness.Qtrace(b), int64(0)
	for b.Loop() {
		cmd := exec.Command(qtrace, "report", path)
		text, err := cmd.Output()
		harness.Must(b, err)
		harness.Must(b, harness.Match(string(text), `\b`+layout.Count(faults)+" faults in the data path"))
		usage, _ := cmd.ProcessState.SysUsage().(*syscall.Rusage)
		peak = max(peak, usage.Maxrss)
	}
	b.ReportMetric(float64(peak)/1024, "peak-MiB")
}

// scatteredLap spreads a lap's faults at random over 1,000 queues, 64 threads and 200 stacks.
func scatteredLap(lap tracetest.Lap) iter.Seq[trace.Event] {
	const queues, apart = 1000, 1 << 20
	random, stacks := rand.New(rand.NewPCG(1, 2)), make([]*trace.Stack, 200)
	for i := range stacks {
		stacks[i] = &trace.Stack{Frames: []trace.Frame{{Function: "post_send"}, {Function: fmt.Sprint("send", i)}, {Function: "main"}}, Site: 1}
	}
	return func(yield func(trace.Event) bool) {
		for event := range lap.Stream() {
			switch e := event.(type) {
			case *trace.Buffer:
				for i := uint64(1); i < queues; i++ {
					next := *e
					next.ID, next.Number = e.ID+trace.BufferID(i), e.Number+uint32(i)
					next.Range = trace.Range{Start: e.Start + i*apart, End: e.End + i*apart}
					if !yield(&next) {
						return
					}
				}
			case *trace.Fault:
				e.Address += random.Uint64N(queues) * apart
				e.TID, e.Stack = e.PID+random.IntN(64), stacks[random.IntN(len(stacks))]
				e.Duration = time.Duration(800 + random.IntN(3000))
			}
			if !yield(event) {
				return
			}
		}
	}
}

func BenchmarkReport(b *testing.B) {
	for _, pattern := range []struct {
		name   string
		events func(tracetest.Lap) iter.Seq[trace.Event]
	}{{"ring", tracetest.Lap.Stream}, {"scattered", scatteredLap}} {
		for _, faults := range []int{2e6, 2e7} {
			b.Run(fmt.Sprint(pattern.name, "/", faults), func(b *testing.B) {
				path := filepath.Join(b.TempDir(), "lap.qt")
				saveRecording(b, path, pattern.events(tracetest.Lap{Device: "hns_0", Faults: faults}))
				timeReport(b, path, faults)
				b.ReportMetric(float64(b.N*faults)/b.Elapsed().Seconds(), "events/s")
			})
		}
	}
}

// BenchmarkMerge makes a job of 1,000 ranks out of the sample, a real trace.
func BenchmarkMerge(b *testing.B) {
	const ranks = 1000
	file, err := os.Open(sampleBefore)
	harness.Must(b, err)
	defer func() { _ = file.Close() }()
	r, err := trace.NewReader(file)
	harness.Must(b, err)
	var events []trace.Event
	for event, err := r.Next(); !errors.Is(err, io.EOF); event, err = r.Next() {
		harness.Must(b, err)
		if fault, ok := event.(*trace.Fault); ok {
			event = new(*fault)
		}
		events = append(events, event)
	}
	dir := b.TempDir()
	for rank := range ranks {
		start, _ := events[0].(*trace.Start)
		start.Rank, start.Host.Name = rank, fmt.Sprint("node", rank/8)
		saveRecording(b, filepath.Join(dir, fmt.Sprint(rank, ".qt")), slices.Values(events))
	}
	timeReport(b, dir, ranks*sampleFaults)
	b.ReportMetric(float64(len(events)), "events/file")
}

// BenchmarkRecordingSize records the same real faults with qtrace and with perf.
func BenchmarkRecordingSize(b *testing.B) {
	need.Root(b)
	const faults = 100000
	path, ring := filepath.Join(b.TempDir(), "recording"), []string{"--", harness.Workload(b, "ringwriter"), "-p", strconv.Itoa(faults)}
	for b.Loop() {
		for unit, tracer := range map[string][]string{
			"qtrace-B/fault": {harness.Qtrace(b), "run", "--fail-on", "error", "--ring-size", "256M", "--record", path},
			"perf-B/fault":   {need.Program(b, "perf"), "record", "-N", "-e", "page-faults", "-c", "1", "-d", "-m", "8M", "-o", path},
		} {
			harness.Run(b, 0, tracer[0], append(tracer[1:], ring...)...)
			info, err := os.Stat(path)
			harness.Must(b, err)
			b.ReportMetric(float64(info.Size())/faults, unit)
		}
	}
}
