package main

import (
	"cmp"
	"errors"
	"fmt"

	"qtrace/analysis"
	"qtrace/cmd/qtrace/internal/outfile"
	"qtrace/internal/layout"
	"qtrace/output"
	"qtrace/trace"
)

// A feed takes the events of a live trace to one file. The trace never waits
// for the file's reader: while that is too far behind, the feed skips events,
// and then writes a loss in their place.
type feed struct {
	name    string // for messages
	file    *outfile.File
	encoder eventEncoder
	gap     trace.Loss // what was skipped since the last event that was written
	skipped uint64
}

type eventEncoder interface {
	Observe(trace.Event, analysis.Attribution)
	Flush() error
	Close() error
}

type recordingEncoder struct{ *trace.Writer }

func (r recordingEncoder) Observe(event trace.Event, _ analysis.Attribution) { r.Write(event) }

func newEventFeed(name string, file *outfile.File, format output.Format, filter output.EventFilter) *feed {
	return &feed{name: name, file: file, encoder: newEventWriter(file.Background(), format, filter)}
}

func newRecordingFeed(file *outfile.File) *feed {
	return &feed{name: "the recording", file: file, encoder: recordingEncoder{trace.NewWriter(file.Background())}}
}

func (f *feed) add(event trace.Event, about analysis.Attribution) {
	if about.Omitted {
		return
	}
	if _, last := event.(*trace.Stop); !last && f.file.Full() {
		f.skip(event)
		return
	}
	if f.gap.Faults+f.gap.Others > 0 {
		f.gap.Time, f.gap.Reason = event.Head().Time, "the reader of this output fell behind"
		f.encoder.Observe(new(f.gap), analysis.Attribution{})
		f.gap = trace.Loss{}
	}
	f.encoder.Observe(event, about)
}

func (f *feed) skip(event trace.Event) {
	f.skipped++
	switch e := event.(type) {
	case *trace.Fault:
		f.gap.Faults++
	case *trace.Tally:
		f.gap.Faults += e.Faults
	case *trace.Loss:
		f.gap.Faults += e.Faults
		f.gap.Others += e.Others
	default:
		f.gap.Others++
	}
}

// flush passes on the events so far, and returns the feed's first error.
func (f *feed) flush() error { return cmp.Or(f.encoder.Flush(), f.file.Err()) }

// finish waits for the reader, and says what that did not get. The error is a
// [*outfile.StalledError] if the reader lost the end.
func (f *feed) finish() (lost string, err error) {
	err = cmp.Or(f.encoder.Close(), f.file.Flush())
	stalled, isStalled := errors.AsType[*outfile.StalledError](err)
	_, isRecording := f.encoder.(recordingEncoder)
	switch {
	case isStalled && isRecording:
		lost = "the last " + layout.Bytes(stalled.Bytes)
	case isStalled:
		lost = "the last " + layout.Plural(stalled.Lines, "line")
	case f.skipped > 0:
		return fmt.Sprintf("the reader of %s fell behind, and lost %s", f.name, layout.Plural(f.skipped, "event")), err
	default:
		return "", err
	}
	if f.skipped > 0 {
		lost += " and " + layout.Plural(f.skipped, "more event")
	}
	return fmt.Sprintf("the reader of %s stopped reading, and lost %s", f.name, lost), err
}
