package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/cmd/qtrace/internal/metrics"
	"qtrace/cmd/qtrace/internal/snapshot"
	"qtrace/internal/layout"
	"qtrace/probes"
	"qtrace/trace"
)

// snapshotFlags are those of the flight recorder.
type snapshotFlags struct{ snapshot.Options }

func (f *snapshotFlags) declare(flags *pflag.FlagSet) {
	f.Folder.MaxBytes = 1 << 30
	flags.StringVar(&f.Folder.Path, "snapshots", "", "keep the last 30 seconds in memory, and write them to `DIR` on a trigger or SIGUSR1")
	flags.Var(&parsedValue{parse: f.Trigger.Add}, "trigger", "take a snapshot `WHEN` a rule or severity fires, or a delay passes a time such as 2ms")
	flags.DurationVar(&f.Interval, "snapshot-interval", snapshot.Before, "the least `TIME` between two snapshots")
	flags.IntVar(&f.Folder.MaxCount, "snapshot-count", 100, "keep the newest `N` snapshots")
	flags.Var(&parsedValue{"1G", func(text string) (err error) {
		f.Folder.MaxBytes, err = parseSize(text)
		return err
	}}, "snapshot-size", "keep no more than this `SIZE` of snapshots")
}

func (f *snapshotFlags) check(flags *pflag.FlagSet) error {
	if f.Folder.Path == "" {
		for _, name := range []string{"trigger", "snapshot-interval", "snapshot-count", "snapshot-size", "snapshots"} {
			if flags.Changed(name) {
				return usageErrorf("--%s needs a folder for the snapshots; give --snapshots DIR", name)
			}
		}
	}
	switch {
	case f.Interval < 0:
		return usageErrorf("--snapshot-interval must be 0 or more, not %s", f.Interval)
	case f.Folder.MaxCount < 1:
		return usageErrorf("--snapshot-count must be 1 or more, not %d", f.Folder.MaxCount)
	}
	return nil
}

// flightRecorder joins a [snapshot.Recorder] to a live session. A nil one does nothing.
type flightRecorder struct {
	recorder *snapshot.Recorder
	signals  chan os.Signal
	start    time.Time
}

// open returns nil without --snapshots. exporter, if not nil, counts the snapshots.
func (f *snapshotFlags) open(scope analysis.Options, probe *probes.Options, exporter *metrics.Exporter) (_ *flightRecorder, err error) {
	if f.Folder.Path == "" {
		return nil, nil
	}
	if f.Folder.Path, err = expandPath(f.Folder.Path); err != nil {
		return nil, err
	}
	if err := f.Folder.Prepare(); err != nil {
		return nil, err
	}
	if f.Trigger.Delay > 0 && !probe.Latency {
		say("qtrace: with --latency=false faults are not timed, so only a slow call can be a trigger")
	}
	f.Scope, f.Done = scope, f.tell
	if exporter != nil {
		count := exporter.CountSnapshots(f.Folder.Path)
		f.Done = func(result snapshot.Result) {
			count(result.Outcome)
			f.tell(result)
		}
	}
	r := &flightRecorder{recorder: snapshot.New(f.Options), signals: make(chan os.Signal, 1)}
	signal.Notify(r.signals, syscall.SIGUSR1)
	tick := probe.Tick
	probe.CountLosses, probe.Tick = r.recorder.IsClosing, func() {
		if tick != nil {
			tick()
		}
		r.takeSignal(time.Since(r.start))
		r.recorder.Tick(time.Since(r.start))
	}
	return r, nil
}

func (f *snapshotFlags) tell(r snapshot.Result) {
	const clock = "15:04:05.000"
	switch what := r.Cause + " at " + r.At.Format(clock); r.Outcome {
	case snapshot.Written:
		say(fmt.Sprintf("snapshot %s: %s; %s to %s, %s", r.Path, what, r.From.Format(clock), r.To.Format(clock), layout.Bytes(r.Bytes)))
	case snapshot.Failed:
		say(fmt.Sprintf("qtrace: cannot write the snapshot for %s to %s: %v; the trace goes on", what, f.Folder.Path, r.Err))
	case snapshot.Skipped:
		say(fmt.Sprintf("qtrace: no snapshot for %s, nor for others until --snapshot-interval %s has passed", what, f.Interval))
	}
}

func (r *flightRecorder) takeSignal(now time.Duration) {
	select {
	case <-r.signals:
		r.recorder.Signal(now)
	default:
	}
}

// before returns a consumer of events that gives each to the recorder, and then to next.
func (r *flightRecorder) before(next func(trace.Event)) func(trace.Event) {
	if r == nil {
		return next
	}
	return func(event trace.Event) {
		switch e := event.(type) {
		case *trace.Start:
			r.start = e.Wall
		case *trace.Stop:
			r.takeSignal(e.Time)
		}
		r.recorder.Add(event)
		next(event)
	}
}

// close waits for the snapshots that are being written. It may be called again.
func (r *flightRecorder) close() {
	if r != nil && r.recorder != nil {
		r.recorder.Close()
		r.recorder = nil
	}
}
