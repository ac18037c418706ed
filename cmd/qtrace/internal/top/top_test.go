package top

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// readUntil reads what top draws until text has come.
func readUntil(t *testing.T, drawn *bufio.Reader, text string) {
	t.Helper()
	for {
		line, err := drawn.ReadString('\n')
		if strings.Contains(line, text) {
			return
		}
		if err != nil {
			t.Fatalf("top never drew %q: %v", text, err)
		}
	}
}

// feedWhileDrawn adds each process on a goroutine of its own, and the next once top has drawn it.
func feedWhileDrawn(t *testing.T, v *View, drawn *bufio.Reader, between func()) {
	t.Helper()
	v.Add(tracetest.Lap{}.Start())
	for pid := 1; pid <= 9; pid++ {
		go func() {
			for event := range (tracetest.Lap{PID: pid, Faults: 100}).Live() {
				v.Add(event)
			}
		}()
		between()
		readUntil(t, drawn, fmt.Sprintf("%d faults in the data path so far", pid*100))
	}
}

func TestTablesWhileEventsCome(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	v, shown := New(analysis.Options{}), make(chan error, 1)
	go func() {
		shown <- v.Show(ctx, reader, writer, Options{Interval: time.Millisecond})
		_ = writer.Close()
	}()
	drawn := bufio.NewReader(reader)
	feedWhileDrawn(t, v, drawn, func() {})
	v.Add(&trace.Loss{Faults: 1, Reason: "the last event"})
	cancel()
	readUntil(t, drawn, "the last event")
	_, err = io.Copy(io.Discard, drawn)
	must(t, err)
	must(t, <-shown)
	must(t, reader.Close())
}

func TestKeysAndResizesWhileEventsCome(t *testing.T) {
	t.Setenv("TERM", "xterm")
	user, terminal, err := pty.Open()
	must(t, err)
	defer func() { _ = user.Close() }()
	before, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	must(t, err)
	v, shown := New(analysis.Options{}), make(chan error, 1)
	go func() { shown <- v.Show(t.Context(), terminal, terminal, Options{Interval: time.Millisecond}) }()
	drawn := bufio.NewReader(user)
	readUntil(t, drawn, "no process to show yet")
	feedWhileDrawn(t, v, drawn, func() {
		_, err := user.WriteString("jrr")
		must(t, err)
		must(t, unix.Kill(os.Getpid(), unix.SIGWINCH))
	})
	_, err = user.WriteString("\r")
	must(t, err)
	readUntil(t, drawn, "1 buffer, 1 finding")
	_, err = user.WriteString("q")
	must(t, err)
	go func() { _, _ = io.Copy(io.Discard, drawn) }()
	must(t, <-shown)
	after, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	must(t, err)
	if *after != *before {
		t.Errorf("the terminal was %+v, and is left %+v", before, after)
	}
	must(t, terminal.Close())
}

func TestARedrawChangesNoState(t *testing.T) {
	last := func(redraw bool) *snapshot {
		v := New(analysis.Options{})
		for _, event := range tracetest.Reuse() {
			if v.Add(event); redraw {
				(&screen{snapshot: v.snapshot(nil, tracetest.Epoch), width: 120}).lines()
			}
		}
		return v.snapshot(nil, tracetest.Epoch)
	}
	never, always := last(false), last(true)
	if diff := cmp.Diff(never.report, always.report); diff != "" || never.total != always.total || len(never.report.Findings) == 0 {
		t.Errorf("%d findings, and redraws changed them:\n%s", len(never.report.Findings), diff)
	}
}

// The phase of a registration's faults is datapath, but only those inside a verb count.
func TestABufferCountsAsItsProcessDoes(t *testing.T) {
	w := watch(tracetest.Lap{})
	h, memory := trace.Header{PID: 812, TID: 812}, trace.Range{Start: 1 << 30, End: 1<<30 + 1<<20}
	w.Add(&trace.Buffer{Header: h, Range: memory, ID: 1, Kind: trace.KindMR, Object: trace.ObjectMR, Number: 5, Device: "soft0"})
	for page, verb := range []trace.Verb{trace.VerbNone, trace.VerbNone, trace.VerbPostSend, 200} {
		w.Add(&trace.Fault{Header: h, Address: memory.Start + uint64(page)*tracetest.PageSize, Verb: verb})
	}
	w.after(time.Second)
	w.press(keyEnter)
	w.shows(t, "^2 faults in the data path so far", `^soft0 mr 5 +1 MiB +2 +2 `)
}

func TestAnUnknownRuleAndSeverityShow(t *testing.T) {
	w := watch(tracetest.Lap{})
	w.report.Findings = []report.Finding{{Rule: "later-rule", Severity: 200, PID: 812, Message: "what it found"}}
	w.screen.snapshot = takeSnapshot(w.report, counts{}, tracetest.Epoch)
	w.shows(t, "later-rule")
	w.press(keyEnter)
	w.shows(t, "^200 +later-rule: what it found")
}
