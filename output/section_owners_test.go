package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

// withOwners gives a report a leak, a queue, and faults of the device.
func withOwners(r *report.Report) {
	r.Owners = []report.Owner{
		{
			PID: 812, Rank: -1, Object: trace.ObjectMR, CallSite: "open_session", Via: "UCX", Devices: []string{"hns_0"}, Created: 200, Failed: 1, Held: 200,
			HeldBytes: 50 << 20, PeakBytes: 50 << 20, CreateTime: 91 * time.Millisecond, Worst: 2100 * time.Microsecond,
		},
		{PID: 812, Rank: -1, Object: trace.ObjectCQ, CallSite: "main", Devices: []string{"hns_0"}, Created: 1, Destroyed: 1, CreateTime: time.Millisecond, Worst: time.Millisecond},
	}
	r.OwnerSamples = []report.OwnerSample{{
		Stack:  &trace.Stack{Frames: []trace.Frame{{Function: "ioctl"}, {Function: "open_session"}, {Function: "main"}}, Site: 1},
		Object: trace.ObjectMR, Held: 200, HeldBytes: 50 << 20,
	}}
	r.Pinned = report.Pinned{Step: 30 * time.Second, Bytes: []uint64{25 << 20, 50 << 20}}
}

func mustMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
}

func TestAScreenHasOnlyTheOwnersThatMatter(t *testing.T) {
	r := healthyReport()
	withOwners(r)
	r.Owners = r.Owners[1:]
	if text := written(t, Text, r); strings.Contains(text, "OWNER") {
		t.Errorf("one small queue gets a table:\n%s", text)
	}
	mustMatch(t, written(t, Markdown, r), `^\| main \| cq \| 1 \| 1 \| 0 \|`)

	for i := range uint64(50) {
		bytes := (100 - i) << 20
		r.Owners = append(r.Owners, report.Owner{PID: 812, Rank: -1, Object: trace.ObjectMR, CallSite: fmt.Sprint("pool", i), Created: 1, Held: 1, HeldBytes: bytes, PeakBytes: bytes})
	}
	r.Owners = append(r.Owners,
		report.Owner{PID: 812, Rank: -1, Object: trace.ObjectQP, CallSite: "reconnect", Created: 900, Held: 900},
		report.Owner{PID: 812, Rank: -1, Object: trace.ObjectMR, CallSite: "send_one", Created: 500, Destroyed: 500, CreateTime: time.Second})
	mustMatch(t, written(t, Text, r), `^pool0 +mr +1 +0 +1 +100 MiB`, `^reconnect +qp +900 +0 +900`, `^send_one +mr +500 +500 +0 +1 s`, `48 more owners`)
}

func TestAJobHasARowForEachCallSite(t *testing.T) {
	r := jobReport()
	for rank, held := range []uint64{2, 2, 300, 2} {
		r.Owners = append(r.Owners, report.Owner{PID: 812, Rank: rank, Object: trace.ObjectMR, CallSite: "connect", Created: held, Held: held, HeldBytes: held << 20, PeakBytes: held << 20})
	}
	mustMatch(t, written(t, Text, r), `^connect +4 processes +mr +306 +0 +306 +306 MiB.*\n  rank 2 +mr +300 +0 +300 +300 MiB.*\n\n`)
	r.Owners[2] = r.Owners[1]
	r.Owners[2].Rank = 2
	mustMatch(t, written(t, Text, r), `^connect +4 processes +mr +8 .*\n\n`)
}

func TestDeviceFaultsAreShown(t *testing.T) {
	r := healthyReport()
	b := queue(trace.KindMR, 5, 0)
	b.Object, b.Backing, b.DeviceFaults, b.Invalidations = trace.ObjectMR, trace.BackingOnDemand, 512, 1
	b.OnDemand = &report.OnDemand{Stall: 9 * time.Millisecond, WorstStall: time.Millisecond, InvalidatedBy: []report.Invalidator{{By: "MADV_DONTNEED", CallSite: "trim<b>", Count: 1}}}
	r.Buffers = append(r.Buffers, b)
	mustMatch(t, written(t, Text, r), `^hns_0 mr 5 +512 +9 ms +1 ms +1 +MADV_DONTNEED in trim<b>$`)
	mustMatch(t, written(t, Markdown, r), `### On-demand paging`, `\*\*512\*\*`)
	mustMatch(t, written(t, HTML, r), `On-demand paging`, `trim&lt;b&gt;`)
}

func TestAListingGroupsWhatIsAlike(t *testing.T) {
	r := listReport()
	add := func(n int, kind trace.Kind, bytes func(i int) uint64) {
		for i := range n {
			b := queue(kind, uint32(100+len(r.Buffers)), 0)
			if b.Bytes, b.Residency.Cold = bytes(i), 2; kind == trace.KindMR {
				b.Object = trace.ObjectMR
			}
			r.Buffers = append(r.Buffers, b)
		}
	}
	add(1414, trace.KindMR, func(int) uint64 { return 256 << 10 })
	add(300, trace.KindMR, func(i int) uint64 { return uint64(1+i%50) << 10 })
	add(20, trace.KindSGE, func(int) uint64 { return 4096 })
	text := written(t, Text, r)
	mustMatch(t, text, `^1,414 × hns_0 mr +256 KiB each +354 MiB +180,992/180,992 `, `^300 × hns_0 mr +≤ 50 KiB each `,
		`^20 × hns_0 qp sge +4 KiB each +80 KiB +2,560/2,560 +40 `, `^hns_0 qp 18 sq `, `--long`)
	if lines := strings.Count(text, "\n"); lines > screenHeight {
		t.Errorf("%d lines", lines)
	}
	for _, format := range []Format{Text, Markdown, HTML} {
		var out bytes.Buffer
		if err := WriteReport(&out, format, r, Options{Long: true}); err != nil || strings.Count(out.String(), "hns_0 mr ") != 1714 {
			t.Errorf("a long listing as %s has %d registrations; %v", format, strings.Count(out.String(), "hns_0 mr "), err)
		}
	}
}

func TestPerfettoHasCallsPinnedBytesAndDeviceFaults(t *testing.T) {
	at := func(ms int) trace.Header {
		return trace.Header{Time: time.Duration(ms) * time.Millisecond, PID: 812, TID: 812}
	}
	var out bytes.Buffer
	w := NewEventWriter(&out, Perfetto)
	stream(w, []trace.Event{
		tracetest.Lap{}.Start(),
		&trace.Pin{Header: at(4), Duration: time.Millisecond, PinnedBytes: 8192},
		&trace.Control{Header: at(5), Object: trace.ObjectMR, Duration: 3 * time.Millisecond, PinnedBytes: 8192},
		&trace.Control{Header: at(7), Action: trace.ActionCreate, Object: trace.ObjectQP, Duration: time.Millisecond, Errno: syscall.ENOMEM},
		&trace.DeviceFault{Header: at(9), Duration: 2 * time.Millisecond},
		&trace.Unpin{Header: at(10), PinnedBytes: 4096},
		&trace.Exit{Header: at(11)},
	}, "")
	var file struct {
		TraceEvents []struct {
			Ph, Cat, Name string
			Ts, Dur       float64
			Args          struct{ Bytes int }
		}
	}
	if err := errors.Join(w.Close(), json.Unmarshal(out.Bytes(), &file)); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range file.TraceEvents {
		if e.Cat == "pinned" || e.Cat == "control" || e.Cat == "device-fault" {
			got = append(got, fmt.Sprint(e.Ph, " ", e.Name, " ", e.Ts, e.Dur, e.Args.Bytes))
		}
	}
	want := []string{
		"C pinned 4000 0 8192", "X register mr 2000 3000 0", "X create qp (failed) 6000 1000 0",
		"b device fault 7000 0 0", "e device fault 9000 0 0", "C pinned 10000 0 4096", "C pinned 11000 0 0",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
