package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/output"
	"qtrace/probes"
	"qtrace/trace"
)

// liveFlags are those of the commands that report on running processes.
type liveFlags struct {
	reportFlags
	record string
}

func (f *liveFlags) declare(flags *pflag.FlagSet) {
	f.reportFlags.declare(flags)
	flags.StringVar(&f.record, "record", "", "save the events to `FILE`; %h is the host, %r the rank, %p qtrace's id")
}

// reporter takes a live stream to everywhere that the flags want it.
type reporter struct {
	flags    *liveFlags
	analyzer *analysis.Analyzer
	out      *outputFile
	streams  []*output.EventWriter

	record    *outputFile
	recording *trace.Writer
	saved     time.Time
	status    int // the command's, or -1

	// closedPipe is called when whoever reads the events has gone.
	closedPipe func()
}

// newReporter opens the files. The report goes to standard unless -o is given.
func newReporter(flags *liveFlags, standard *os.File) (*reporter, error) {
	r := &reporter{flags: flags, status: -1, closedPipe: func() {}}
	if err := r.open(standard); err != nil {
		r.close()
		return nil, err
	}
	r.streams = flags.eventWriters(r.out, standard)
	options := flags.scope
	options.Observer = output.Observer(r.streams...)
	r.analyzer = analysis.New(options)
	return r, nil
}

func (r *reporter) open(standard *os.File) (err error) {
	if r.flags.path, err = expandPath(r.flags.path); err != nil {
		return err
	}
	if r.out, err = r.flags.open(standard); err != nil {
		return err
	}
	if r.flags.format == output.Pprof && isTerminal(r.out) {
		return usageErrorf("a profile is binary; give -o FILE")
	}
	if r.flags.record == "" {
		return nil
	}
	path, err := expandPath(r.flags.record)
	if err != nil {
		return err
	}
	if r.record, err = createOutput(path); err != nil {
		return err
	}
	if r.record.file == r.out.file || sameFile(r.record.file, r.out.file) || isTerminal(r.record) {
		return usageErrorf("the recording needs a file of its own, not %s", path)
	}
	r.recording = trace.NewWriter(r.record)
	return nil
}

// connect makes a session flush the outputs as it goes.
func (r *reporter) connect(options probes.Options) probes.Options {
	options.Tick = r.flush
	if len(r.streams) > 0 {
		options.Delay = 50 * time.Millisecond
	}
	return options
}

func (r *reporter) add(event trace.Event) {
	if r.recording != nil {
		r.recording.Write(event)
	}
	switch event := event.(type) {
	case *trace.Start:
		// Start-up is over, and from here on memory matters more than the collector's time.
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(50)
		}
	case *trace.Stop:
		r.status = event.Status
	}
	r.analyzer.Add(event)
}

// flush leaves errors to finish: each writer keeps its first.
func (r *reporter) flush() {
	// With a session's delay, this keeps a recording less than a second behind.
	const saveEvery = 400 * time.Millisecond
	if r.recording != nil && time.Since(r.saved) >= saveEvery {
		_ = r.recording.Flush()
		r.saved = time.Now()
	}
	for _, stream := range r.streams {
		if err := stream.Flush(); err != nil && unlessClosedPipe(err) == nil {
			r.closedPipe()
		}
	}
}

// finish writes the report, even if the recording failed, and applies the gate.
func (r *reporter) finish() error {
	var failure error
	note := func(what string, err error) {
		if unlessClosedPipe(err) != nil {
			failure = cmp.Or(failure, fmt.Errorf("write %s: %w", what, err))
		}
	}
	for _, stream := range r.streams {
		note("the events", stream.Close())
	}
	report := r.analyzer.Report()
	if !r.flags.format.NeedsEvents() {
		note("the report", output.WriteReport(r.out, r.flags.format, report, outputOptions(r.out)))
		_, err := r.out.Write(nil) // an empty result still replaces the file
		note("the report", err)
	}
	note("the report", r.out.Close())
	if r.recording != nil {
		note("the recording", cmp.Or(r.recording.Close(), r.record.Close()))
	}
	return cmp.Or(failure, outcomeError(r.flags.gate.Check(report)))
}

// close is for the paths that never reach finish.
func (r *reporter) close() {
	for _, file := range []*outputFile{r.out, r.record} {
		if file != nil {
			_ = file.Close() // there is an earlier error to report
		}
	}
}
