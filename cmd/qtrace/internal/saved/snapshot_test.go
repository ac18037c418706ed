package saved

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"qtrace/internal/tracetest"
	"qtrace/trace"
)

// snapshotAt returns a snapshot of 30 seconds, with a fault in each.
func snapshotAt(t *testing.T, from time.Duration) []byte {
	var file bytes.Buffer
	w := trace.NewWriter(&file)
	w.Write(tracetest.Lap{}.Start())
	w.Write(&trace.Snapshot{From: from, To: from + 30*time.Second})
	for at := from - time.Second/2; at < from+31*time.Second; at += time.Second {
		w.Write(&trace.Fault{Header: trace.Header{Time: at, PID: 812}})
	}
	w.Write(&trace.Stop{Header: trace.Header{Time: from + time.Minute}, Status: -1})
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// The trace began at 23:59:59, three days before.
func TestMomentsInASnapshot(t *testing.T) {
	path := save(t, t.TempDir(), "a.qt", snapshotAt(t, 75*time.Hour+time.Second))
	for span, want := range map[[2]string]uint64{
		{"0s", "1h"}: 30, {"10s", "15s"}: 5, {"03:00:20", "04:00"}: 10, {"02:00", "2025-06-05 03:00:03"}: 3, {"01:00", "02:00"}: 0,
	} {
		var options Options
		if options.From.UnmarshalText([]byte(span[0])) != nil || options.To.UnmarshalText([]byte(span[1])) != nil {
			t.Fatal(span)
		}
		switch r, err := Load([]string{path}, options); {
		case want == 0 && (err == nil || !strings.Contains(err.Error(), "2025-06-05 03:00:00")):
			t.Errorf("%s: got %v, want an error that says when the snapshot begins", span, err)
		case want > 0 && (err != nil || r.OtherFaults != want):
			t.Errorf("%s: got %+v, %v, want %d faults", span, r, err, want)
		}
	}
}

func TestSnapshotsOfOneTraceArePointedOut(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "a.qt", snapshotAt(t, time.Minute))
	save(t, dir, "b.qt", snapshotAt(t, time.Minute+time.Second))
	if got := mustLoad(t, Options{}, dir).Warnings; !strings.Contains(strings.Join(got, "\n"), "holds the same trace") {
		t.Errorf("got %q", got)
	}
}
