// Package top shows a running trace on a terminal: processes and their queues.
package top

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"qtrace/analysis"
	"qtrace/internal/workloads"
	"qtrace/trace"
)

// plainWidth is that of the tables that go to a file or a pipe.
const plainWidth = 120

// Options say how to show the trace.
type Options struct {
	Interval time.Duration
	Order    Order
	Color    bool
	// Workloads are the pods and jobs that were asked for. The screen names those that have no process.
	Workloads workloads.Choice
}

// Output is a terminal, a pipe or a file.
type Output interface {
	io.Writer
	Fd() uintptr
}

// View takes a stream's events on one goroutine and shows them on another.
type View struct {
	mu       sync.Mutex
	analyzer *analysis.Analyzer
	counts   counts
}

// New returns a View of what the options leave in scope.
func New(options analysis.Options) *View {
	v := &View{counts: counts{byPID: map[int]datapathCount{}}}
	options.ForgetEnded, options.Observer = true, v.observe
	v.analyzer = analysis.New(options)
	return v
}

// Add takes the next event.
func (v *View) Add(event trace.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.analyzer.Add(event)
}

func (v *View) observe(event trace.Event, about analysis.Attribution) {
	switch e := event.(type) {
	case *trace.Fault:
		if about.IsDatapathFault(e) {
			own, total := v.counts.byPID[e.PID], v.counts.total
			v.counts.byPID[e.PID] = datapathCount{own.faults + 1, own.stall + e.Duration}
			v.counts.total = datapathCount{total.faults + 1, total.stall + e.Duration}
		}
	case *trace.Exit:
		delete(v.counts.byPID, e.PID)
	}
}

func (v *View) snapshot(earlier *snapshot, now time.Time) *snapshot {
	v.mu.Lock()
	r, counts := v.analyzer.Report(), v.counts.clone()
	v.mu.Unlock()
	s := takeSnapshot(r, counts, now)
	if earlier != nil {
		s.measure(earlier)
	}
	return s
}

// Show runs until ctx ends or the user quits, and leaves the terminal as it
// was. Without a terminal it writes a table for each interval and one at the end.
func (v *View) Show(ctx context.Context, in *os.File, out Output, options Options) error {
	s := &screen{snapshot: v.snapshot(nil, time.Now()), order: options.Order, color: options.Color, width: plainWidth, wanted: options.Workloads}
	ticker := time.NewTicker(options.Interval)
	defer ticker.Stop()
	if term.IsTerminal(int(in.Fd())) && term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb" {
		return v.interact(ctx, s, &terminal{in: in, out: out}, ticker.C)
	}
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			last = true
		}
		s.snapshot = v.snapshot(s.snapshot, time.Now())
		if _, err := io.WriteString(out, strings.Join(s.lines(), "\n")+"\n\n"); err != nil {
			return fmt.Errorf("write the table: %w", err)
		}
	}
	return nil
}

func (v *View) interact(ctx context.Context, s *screen, t *terminal, ticks <-chan time.Time) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGCONT, syscall.SIGQUIT)
	defer signal.Stop(signals)
	defer func() { err = cmp.Or(err, t.leave()) }()
	if err := t.enter(); err != nil {
		return err
	}
	pressed := make(chan key)
	go t.readKeys(ctx, pressed)
	// What a process had before the trace takes a moment to arrive, and should not wait for a long interval.
	first := time.After(200 * time.Millisecond)
	for err == nil {
		s.width, s.height = t.size()
		if err := t.draw(s.lines()); err != nil {
			return err
		}
		var k key
		select {
		case <-ctx.Done():
			return nil
		case now := <-first:
			s.snapshot = v.snapshot(s.snapshot, now)
		case <-ticks:
			s.snapshot = v.snapshot(s.snapshot, time.Now())
		case k = <-pressed:
		case received := <-signals:
			switch received {
			case syscall.SIGQUIT:
				k = keyQuit
			case syscall.SIGCONT: // a shell has had the terminal, and changed it
				err = t.enter()
			}
		}
		switch k {
		case 0:
		case keyQuit:
			return nil
		case keySuspend:
			err = t.suspend()
		default:
			s.press(k)
		}
	}
	return err
}
