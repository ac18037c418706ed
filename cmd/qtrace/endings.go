package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qtrace/output"
)

// endings are the file endings that stand for a format.
var endings = map[string]struct {
	format output.Format
	// chooses is set where text would be wrong. The others have always got text, and scripts may count on that.
	chooses bool
}{
	".html": {output.HTML, true}, ".htm": {output.HTML, true},
	".json": {output.JSON, true}, ".jsonl": {output.JSONL, true}, ".ndjson": {output.JSONL, true},
	".md": {output.Markdown, false}, ".pprof": {output.Pprof, false}, ".folded": {output.Folded, false},
}

func endingOf(path string) string { return strings.ToLower(filepath.Ext(path)) }

// chooseFormat goes by the ending of -o, unless --format was given.
func (f *outputFlags) chooseFormat() {
	ending, known := endings[endingOf(f.path)]
	if !known || f.flags.Changed("format") {
		return
	}
	switch offered := slices.Contains(strings.Fields(strings.ReplaceAll(f.formats, ",", "")), ending.format.String()); {
	case !offered:
		say(fmt.Sprintf("qtrace: %s gets text; the formats of %s are %s", f.path, f.flags.Name(), f.formats))
	case !ending.chooses:
		say(fmt.Sprintf("qtrace: %s gets text; for %v, give --format %[2]v", f.path, ending.format))
	default:
		f.format = ending.format
	}
}

// hintAtRecord is for someone who takes -o for perf record's.
func (f *outputFlags) hintAtRecord() {
	if endingOf(f.path) == ".qt" {
		say(fmt.Sprintf("qtrace: %s gets the report as %v; a recording is made with --record FILE", f.path, f.format))
	}
}

// hintAtOutput is for the opposite mistake.
func hintAtOutput(recording string) {
	if ending, known := endings[endingOf(recording)]; known {
		say(fmt.Sprintf("qtrace: %s gets a recording; for a report as %v, give -o FILE", recording, ending.format))
	}
}
