// Package verify proves on this host what each path of alloc does. It runs each
// variant of a scenario in a process of its own, under the tracer for counts
// and without it for times.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"qtrace/analysis"
	"qtrace/probes"
	"qtrace/report"
	"qtrace/trace"
)

// Shape is the size of every ring.
type Shape struct {
	Depth      int `json:"depth"`
	EntryBytes int `json:"entry_bytes"`
}

// No entry lies across two pages, and a lap's events fit in memory.
const (
	minEntryBytes = 16
	maxEntryBytes = 4096
	maxRingBytes  = 16 << 20
)

func (s Shape) bytes() int { return s.Depth * s.EntryBytes }

// Options say what to verify.
type Options struct {
	Shape
	// Scenarios holds names; none means all.
	Scenarios []string
	// Self is a command that calls [Child] with the argument that is added to it.
	Self   []string
	Probes probes.Options
}

// Check tells what is wrong with the options, if anything.
func (o *Options) Check() error {
	_, err := o.selected()
	return err
}

func (o *Options) selected() (selected []*scenario, err error) {
	if n := o.EntryBytes; n < minEntryBytes || n > maxEntryBytes || n&(n-1) != 0 {
		return nil, fmt.Errorf("an entry size of %d is not a power of two from %d to %d", n, minEntryBytes, maxEntryBytes)
	}
	if most := maxRingBytes / o.EntryBytes; o.Depth < 1 || o.Depth > most {
		return nil, fmt.Errorf("a depth of %d is not from 1 to %d, the most for entries of %d bytes", o.Depth, most, o.EntryBytes)
	}
	names := o.Scenarios
	if len(names) == 0 {
		names = Names()
	}
	for _, name := range names {
		i := slices.Index(Names(), name)
		if i < 0 {
			return nil, fmt.Errorf("unknown scenario %q; use %s", name, strings.Join(Names(), ", "))
		}
		if !slices.Contains(selected, &scenarios[i]) {
			selected = append(selected, &scenarios[i])
		}
	}
	return selected, nil
}

// Run runs the scenarios. A check that fails is part of the result, not an error.
func Run(ctx context.Context, options Options) (*Result, error) {
	selected, err := options.selected()
	if err != nil {
		return nil, err
	}
	all := options.batch(selected...)
	traced, events, err := all.trace(ctx, options.Probes)
	if err != nil {
		return nil, err
	}
	timed, err := all.time(ctx)
	if err != nil {
		return nil, err
	}
	result := judge(options.Shape, selected, traced, timed, events)
	for i, s := range selected {
		judged := &result.Scenarios[i]
		err := judged.repeatIfDisturbed(func() (Scenario, error) {
			traced, events, err := options.batch(s).trace(ctx, options.Probes)
			if err != nil {
				return Scenario{}, err
			}
			return s.judge(traced, judged.timed, events), nil
		})
		if err != nil {
			return nil, err
		}
	}
	result.OK = result.Verdict() == report.Passed
	return result, nil
}

func (o *Options) batch(scenarios ...*scenario) batch {
	b := batch{Self: o.Self, Shape: o.Shape}
	for _, s := range scenarios {
		for _, v := range s.variants {
			b.Jobs = append(b.Jobs, job{s.name, v.name})
		}
	}
	return b
}

const timedRuns = 3

// time runs the batch untraced, and keeps the least of each time, since other
// work on the host can only add to one.
func (b batch) time(ctx context.Context) (best []outcome, err error) {
	b.Timed = true
	for range timedRuns {
		outcomes, err := b.run(ctx)
		if err != nil {
			return nil, err
		}
		if best == nil {
			best = outcomes
		}
		for i, o := range outcomes {
			t, next := &best[i].Times, o.Times
			*t = Times{min(t.Allocate, next.Allocate), min(t.P50, next.P50), min(t.P99, next.P99), min(t.Worst, next.Worst)}
			best[i].Skipped = cmp.Or(best[i].Skipped, o.Skipped)
		}
	}
	return best, nil
}

// trace runs the batch under one session, since loading the probes takes
// longer than any scenario.
func (b batch) trace(ctx context.Context, options probes.Options) ([]outcome, []trace.Event, error) {
	replies, stdout, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = replies.Close() }()
	options.EveryFault = true // a tally would not say which window its faults fell in
	session, err := probes.Run(options, probes.Command{Args: b.command(), Env: childEnvironment(), Stdout: stdout})
	_ = stdout.Close() // nothing was written through this descriptor
	if err != nil {
		return nil, nil, err
	}
	text := make(chan []byte, 1)
	go func() {
		data, _ := io.ReadAll(replies) // a reply that is cut short does not parse
		text <- data
	}()

	var events []trace.Event
	err = session.Stream(ctx, func(event trace.Event) {
		if fault, ok := event.(*trace.Fault); ok {
			event = new(*fault)
		}
		events = append(events, event)
	})
	if err = errors.Join(err, context.Cause(ctx)); err != nil {
		_ = session.Command().Signal(syscall.SIGKILL) // it may have ended
		return nil, nil, err
	}
	outcomes, err := parseReply(<-text, len(b.Jobs))
	return outcomes, events, err
}

// replay reports on the processes of some outcomes.
func replay(events []trace.Event, outcomes ...outcome) *report.Report {
	var options analysis.Options
	for _, o := range outcomes {
		options.PIDs = append(options.PIDs, o.PID)
		if o.Child != nil {
			options.PIDs = append(options.PIDs, o.Child.PID)
		}
	}
	analyzer := analysis.New(options)
	for _, event := range events {
		analyzer.Add(event)
	}
	return analyzer.Report()
}
