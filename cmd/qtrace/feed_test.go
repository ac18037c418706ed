package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"qtrace/analysis"
	"qtrace/cmd/qtrace/internal/outfile"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

func TestARecordingCountsWhatItsReaderMissed(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	var set outfile.Set
	set.UseQueues()
	file := set.Standard(writer)
	f := newRecordingFeed(file)
	// The reader is behind from the start by all that the queue and the pipe hold.
	const behind = outfile.QueueBytes + 2<<20
	lap := tracetest.Lap{Faults: 500}
	for _, event := range append([]trace.Event{lap.Start()}, lap.Create()...) {
		f.add(event, analysis.Attribution{})
	}
	post := func() {
		for event := range lap.Post() {
			f.add(event, analysis.Attribution{})
		}
	}
	_, err = file.Background().Write(make([]byte, behind))
	post()
	_, readErr := io.CopyN(io.Discard, reader, behind)
	if err := errors.Join(err, readErr, file.Flush()); err != nil {
		t.Fatal(err)
	}
	post()
	f.add(&trace.Stop{Header: lap.Exit().Header, Status: -1}, analysis.Attribution{})

	received := make(chan []byte)
	go func() {
		data, _ := io.ReadAll(reader)
		received <- data
	}()
	lost, err := f.finish()
	if err := errors.Join(err, writer.Close()); err != nil || !strings.HasSuffix(lost, "fell behind, and lost 500 events") {
		t.Errorf("%q, %v", lost, err)
	}
	events, err := trace.NewReader(bytes.NewReader(<-received))
	if err != nil {
		t.Fatal(err)
	}
	analyzer := analysis.New(analysis.Options{})
	for event, err := events.Next(); err == nil; event, err = events.Next() {
		analyzer.Add(event)
	}
	if r := analyzer.Report(); r.Complete || r.LostFaults != 500 || r.DatapathFaults() != 500 {
		t.Errorf("complete %v, with %d faults and %d lost", r.Complete, r.DatapathFaults(), r.LostFaults)
	}
}
