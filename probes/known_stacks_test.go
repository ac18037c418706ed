package probes

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"qtrace/internal/need"
	"qtrace/probes/internal/kernel"
	"qtrace/test/guest"
	"qtrace/trace"
)

func TestAKnownStackIsUsedOnlyForTheSameCallers(t *testing.T) {
	need.Root(t)
	const laps, paths, outerFrames = 20, 27, 40
	workload, err := guest.BuildWorkload("callers", t.TempDir())
	must(t, err)
	var byNumber int
	filterRecords(t, func(record kernel.Record) bool {
		if regs, _ := record.Stack(); regs != nil && regs.Known != 0 && record.Head().Type == kernel.RecordFault {
			byNumber++
		}
		return true
	})
	stdin, input, err := os.Pipe()
	must(t, err)
	s, err := Run(Options{Latency: true, Delay: time.Millisecond}, Command{Args: []string{workload, fmt.Sprint(laps)}, Stdin: stdin})
	must(t, err)

	var ring trace.Range
	var faults int
	must(t, s.Stream(t.Context(), func(event trace.Event) {
		if buffer, ok := event.(*trace.Buffer); ok {
			ring = buffer.Range
		}
		fault, ok := event.(*trace.Fault)
		if !ok || !ring.Contains(fault.Address) {
			return
		}
		path := (fault.Address - ring.Start) / uint64(os.Getpagesize())
		want := []string{"write_entry", fmt.Sprint("path_", path/9), fmt.Sprint("path_", path/3%3), fmt.Sprint("path_", path%3)}
		want = append(append(want, slices.Repeat([]string{"descend"}, outerFrames)...), "main")
		var got []string
		for _, frame := range fault.Stack.Frames {
			got = append(got, frame.Function)
		}
		if fault.Stack.Cut || len(got) <= len(want) || !slices.Equal(got[:len(want)], want) {
			t.Errorf("page %d was written by %s", path, strings.Join(got, " < "))
		}
		if faults++; faults == paths {
			must(t, input.Close())
		}
	}))
	must(t, stdin.Close())
	// Eight paths share one set of places, so not all of them can be known.
	if faults < laps*paths || byNumber < faults/2 {
		t.Errorf("of %d faults, %d had a known stack", faults, byNumber)
	}
}
