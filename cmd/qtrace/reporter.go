package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/cmd/qtrace/internal/outfile"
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
	out      *outfile.File
	record   *outfile.File // nil without --record

	recording *feed   // nil without --record
	lines     *feed   // nil without --events
	streams   []*feed // lines, and a format that is made of events
	saved     time.Time
	status    int  // the command's, or -1
	timeUp    bool // the command outlasted its --duration

	// closedPipe is called when whoever reads the events has gone.
	closedPipe func()
}

// newReporter opens the files, which must not be among the inputs. The report
// goes to standard unless -o is given.
func newReporter(flags *liveFlags, standard *os.File, inputs ...string) (*reporter, error) {
	r := &reporter{flags: flags, status: -1, closedPipe: func() {}}
	if err := r.open(standard, inputs); err != nil {
		r.close()
		return nil, err
	}
	if r.record != nil {
		r.recording = newRecordingFeed(r.record)
	}
	if flags.format.NeedsEvents() {
		r.streams = append(r.streams, newEventFeed("--format "+flags.format.String(), r.out, flags.format, flags.filter))
	}
	if flags.printsEvents() {
		r.lines = newEventFeed("--events", flags.eventLines(standard, r.out, r.record), output.Text, flags.filter)
		r.streams = append(r.streams, r.lines)
	}
	options := flags.scope
	if len(r.streams) > 0 {
		options.Observer = func(event trace.Event, about analysis.Attribution) {
			for _, stream := range r.streams {
				stream.add(event, about)
			}
		}
	}
	r.analyzer = analysis.New(options)
	return r, nil
}

func (r *reporter) open(standard *os.File, inputs []string) (err error) {
	if r.flags.path, err = expandPath(r.flags.path); err != nil {
		return err
	}
	if r.out, err = r.flags.open(standard); err != nil {
		return err
	}
	if err := r.flags.check(r.out, inputs); err != nil || r.flags.record == "" {
		return err
	}
	path, err := expandPath(r.flags.record)
	if err != nil {
		return err
	}
	if r.record, err = createOutput(path); err != nil {
		return err
	}
	if r.record.Overwrites(r.out) || r.record.IsTerminal() {
		return sharedRecordingError(path)
	}
	hintAtOutput(path)
	return checkNotInput(r.record, "--record", inputs...)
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
		r.recording.add(event, analysis.Attribution{})
	}
	if stop, ok := event.(*trace.Stop); ok {
		r.status, r.timeUp = stop.Status, stop.TimeUp
	}
	r.analyzer.Add(event)
}

// flush leaves errors to finish: each feed keeps its first.
func (r *reporter) flush() {
	// With a session's delay, this keeps a recording less than a second behind.
	const saveEvery = 400 * time.Millisecond
	if r.recording != nil && time.Since(r.saved) >= saveEvery {
		_ = r.recording.flush()
		r.saved = time.Now()
	}
	for _, stream := range r.streams {
		if errors.Is(stream.flush(), syscall.EPIPE) {
			r.closedPipe()
		}
	}
}

// finish writes the report, even if the recording failed, and applies the gate.
// The probes are detached by now, so it may wait for readers.
func (r *reporter) finish() error {
	var failures []error
	failed := func(what string, err error) {
		if unlessClosedPipe(err) != nil {
			failures = append(failures, fmt.Errorf("write %s: %w", what, err))
		}
	}
	freeSession()
	result := r.analyzer.Report()
	for _, f := range append([]*feed{r.recording}, r.streams...) {
		if f == nil {
			continue
		}
		lost, err := f.finish()
		_, stalled := errors.AsType[*outfile.StalledError](err)
		switch {
		case stalled && f != r.lines: // a result is cut short, and not only the lines that show progress
			failures = append(failures, errors.New(lost))
			continue
		case !stalled:
			failed(f.name, err)
		}
		if lost != "" && writeError(lost) != nil {
			result.Warnings = append(result.Warnings, lost) // standard error is not read either
		}
	}
	if !r.flags.format.NeedsEvents() {
		err := output.WriteReport(r.out, r.flags.format, result, r.flags.options(r.out))
		failures = append(failures, finishOutput(r.out, err))
	}
	failed("the report", r.out.Close())
	if r.record != nil {
		failed("the recording", r.record.Close())
	}
	return cmp.Or(errors.Join(failures...), outcomeError(r.flags.gate.Check(result)))
}

// close is for the paths that never reach finish.
func (r *reporter) close() {
	for _, file := range []*outfile.File{r.out, r.record} {
		if file != nil {
			_ = file.Close() // there is an earlier error to report
		}
	}
}
