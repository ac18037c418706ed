package top

import (
	"iter"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

type watched struct {
	*View
	*screen
}

func watch(laps ...tracetest.Lap) watched {
	w := watched{New(analysis.Options{}), &screen{width: 120, height: 24}}
	w.Add(tracetest.Lap{}.Start())
	for _, lap := range laps {
		w.take(lap.Live())
	}
	w.screen.snapshot = w.View.snapshot(nil, tracetest.Epoch)
	return w
}

func (w watched) take(events iter.Seq[trace.Event]) {
	for event := range events {
		w.Add(event)
	}
}

func (w watched) after(d time.Duration) {
	w.screen.snapshot = w.View.snapshot(w.screen.snapshot, w.taken.Add(d))
}

func (w watched) shows(t *testing.T, patterns ...string) {
	t.Helper()
	text := strings.Join(w.lines(), "\n")
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Fatalf("no match for %q in:\n%s", pattern, text)
		}
	}
}

const cursor = `^\x1b\[7m`

func TestRatesAndTotals(t *testing.T) {
	old, young := tracetest.Lap{PID: 1, Name: "old", Device: "hns_0", Faults: 1000}, tracetest.Lap{PID: 2, Name: "young", Faults: 100}
	w := watch(old)
	old.Faults = 1
	w.take(old.Post())
	w.take(young.Live())
	w.after(4 * time.Second)
	w.shows(t, "2 processes, 2 queue buffers, 1 MiB pinned", "1,101 faults in the data path so far, 25 a second now; stalled 2.2 ms",
		cursor+`young 2 +1 +25 +100 +200 µs +25 +512 KiB +datapath-fault`, `^old 1 +1 +0.2 +1,001 `, `^  hns_0 qp 17 sq +0.2 +1,001 +2 ms `)

	w.Add(young.Exit())
	w.after(time.Second)
	w.shows(t, "1 process,", "1,101 faults in the data path so far, 0 a second now", cursor+`old 1 +1 +0 +1,001 `)
}

func TestTheCursorFollowsItsProcess(t *testing.T) {
	first, second := tracetest.Lap{PID: 1, Faults: 9}, tracetest.Lap{PID: 2, Faults: 5}
	w := watch(first, second)
	w.press(keyDown)
	w.take(second.Post())
	w.after(time.Second)
	w.shows(t, `FINDINGS\n\x1b\[7mapp 2 `)

	w.press(keyEnter)
	w.shows(t, "^app 2: 1 buffer, 1 finding", "^fix ")
	w.Add(second.Exit())
	w.after(time.Second)
	w.shows(t, cursor+"app 1 ")
}

func TestLossIsNeverGreen(t *testing.T) {
	w := watch(tracetest.Lap{})
	w.shows(t, "no fault in the data path so far")
	w.Add(&trace.Loss{Faults: 7, Reason: "the ring was full"})
	w.after(time.Second)
	w.shows(t, "some may have been missed", "^INCOMPLETE: .*the ring was full")
}

func TestABlindSpotIsNeverGreen(t *testing.T) {
	w := watch(tracetest.Lap{})
	h, memory := trace.Header{PID: 812, TID: 812}, trace.Range{Start: 1 << 30, End: 1<<30 + 1<<20}
	w.Add(&trace.Buffer{Header: h, Range: memory, ID: 1, Kind: trace.KindDEVX})
	w.Add(&trace.Fault{Header: h, Address: memory.Start})
	w.after(time.Second)
	w.shows(t, "^no data-path fault was seen, but the trace has 1 fault on devx memory")
}

func TestAStuckFaultLeadsTheScreen(t *testing.T) {
	w := watch()
	w.take(tracetest.Stuck())
	w.after(time.Second)
	w.shows(t, "^error: stuck-fault; no data-path fault has ended", cursor+"app 812 .*stuck-fault")
}

func TestAnyKeysOnAnyScreen(t *testing.T) {
	random, paint := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`\x1b\[[0-9;]*m`)
	var laps []tracetest.Lap
	for pid := range 30 {
		laps = append(laps, tracetest.Lap{PID: 1 + pid, Name: "队列\x1b[2J\r\n", Device: "\a\u009b", Faults: pid % 3})
	}
	for _, w := range []watched{watch(), watch(laps...)} {
		for range 1000 {
			w.width, w.height, w.color = 1+random.IntN(130), 1+random.IntN(50), random.IntN(2) == 0
			w.press(keyUp + key(random.IntN(int(keyReverse))))
			lines := w.lines()
			if len(lines) != w.height {
				t.Fatalf("%d lines on a screen of %d", len(lines), w.height)
			}
			for _, line := range lines {
				if line = paint.ReplaceAllString(line, ""); layout.Width(line) > w.width || layout.Printable(line) != line {
					t.Fatalf("%q is unprintable or wider than %d", line, w.width)
				}
			}
			if len(w.processes) > 0 && !w.inside && w.height > 5 {
				w.shows(t, cursor)
			}
		}
	}
}

func TestKeysThatArriveTogether(t *testing.T) {
	// F5 and Ctrl-Up mean nothing here, and their tails must not be taken for keys.
	got := parseKeys("j\x1b[A\x1bOB\x1b[15~\x1b[1;5A\x1bs\r\x1b[")
	if want := []key{keyDown, keyUp, keyDown, keyBack, keySort, keyEnter}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
