package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qtrace/trace"
)

// savedOutputs has the file with what the release printed, for each command line.
var savedOutputs = map[string]string{
	"report v1/every-event.qt --format json":                "v1/every-event.json",
	"report v1/every-event.qt --format jsonl":               "v1/every-event.jsonl",
	"report v1/hns-63.1.qt --format json":                   "v1/hns-63.1.json",
	"report v1/hns-64.0.qt --format json":                   "v1/hns-64.0.json",
	"report v1/hns-64.0.qt v1/every-event.qt --format json": "v1/merged.json",
	"diff v1/hns-63.1.qt v1/hns-64.0.qt --format json":      "v1/hns-diff.json",

	"report v1/every-event.json --format json":             "v1/every-event.json",
	"report v1/hns-63.1.json --format json":                "v1/hns-63.1.json",
	"report v1/merged.json --format json":                  "v1/merged.json",
	"diff v1/hns-63.1.json v1/hns-64.0.json --format json": "v1/hns-diff.json",
}

func TestSamplesGiveTheReleasedResults(t *testing.T) {
	for command, file := range savedOutputs {
		want := parseLeaves(t, readFile(t, samples, file))
		want.correct(t, command)
		got := parseLeaves(t, output(t, strings.Fields(command)...)).inOrderOf(want)
		var was, now []string
		for _, path := range slices.Sorted(maps.Keys(want)) {
			if got.at(path) != want[path] {
				was = append(was, fmt.Sprintf("  %q: %s", path, want[path]))
				now = append(now, fmt.Sprintf("  %q: %s", path, got.at(path)))
			}
		}
		if was != nil {
			t.Errorf("a released result changed; if it was wrong, see corrections/README.md\nwant\n%s\ngot\n%q: {\n%s\n}",
				strings.Join(was, "\n"), command, strings.Join(now, ",\n"))
		}
	}
}

func eachEvent(t *testing.T, sample string, visit func(trace.Event)) {
	t.Helper()
	reader, err := trace.NewReader(bytes.NewReader(readFile(t, samples, sample)))
	must(t, err)
	for {
		event, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		must(t, err)
		visit(event)
	}
}

// decode returns a line of JSON for each event of a recording, by Go's field names.
func decode(t *testing.T, sample string) []byte {
	t.Helper()
	var lines bytes.Buffer
	eachEvent(t, sample, func(event trace.Event) {
		must(t, json.NewEncoder(&lines).Encode(map[string]trace.Event{reflect.TypeOf(event).Elem().Name(): event}))
	})
	return lines.Bytes()
}

// The decoded events are those that the writer was given, so a change that
// writer and reader share shows here. Each event type comes once with every
// field set, to values that differ, and again with one flag at a time.
// The sample of format 2 was written from the same events.
func TestSampleEventsDecodeToWhatWasWritten(t *testing.T) {
	want := parseLeaves(t, readFile(t, samples, "v1/every-event.decoded.jsonl"))
	for _, file := range []string{"v1/every-event.qt", "v2/every-event.qt"} {
		got := parseLeaves(t, decode(t, file))
		for _, path := range slices.Sorted(maps.Keys(want)) {
			if got.at(path) != want[path] {
				t.Errorf("%s: event %s is %s, want %s", file, path, got.at(path), want[path])
			}
		}
	}
}
