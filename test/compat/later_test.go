package compat

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtrace/trace"
)

// blockList keeps each block that a Writer writes.
type blockList [][]byte

func (b *blockList) Write(block []byte) (int, error) {
	*b = append(*b, slices.Clone(block))
	return len(block), nil
}

// rewrite returns the blocks of a sample in the current format, with each event changed.
func rewrite(t *testing.T, sample string, change func(trace.Event)) (blocks blockList) {
	w, written := trace.NewWriter(&blocks), 0
	eachEvent(t, sample, func(event trace.Event) {
		change(event)
		w.Write(event)
		if written++; written%100 == 0 {
			must(t, w.Flush())
		}
	})
	must(t, w.Close())
	return blocks
}

func save(t *testing.T, parts ...[]byte) string {
	path := filepath.Join(t.TempDir(), "saved")
	must(t, os.WriteFile(path, bytes.Join(parts, nil), 0o600))
	return path
}

func TestNoGatePassesWithABlockOutOfPlace(t *testing.T) {
	blocks := rewrite(t, "v1/hns-64.0.qt", func(trace.Event) {})
	for name, c := range map[string]struct {
		blocks blockList
		status int
	}{
		"whole":    {blocks, 0},
		"missing":  {slices.Concat(blocks[:len(blocks)-2], blocks[len(blocks)-1:]), 4},
		"repeated": {slices.Concat(blocks[:3], blocks[2:]), 4},
	} {
		if got := qtrace(t, "report", save(t, c.blocks...), "--kind", "sq,rq", "--fail-on", "datapath-fault"); got.status != c.status {
			t.Errorf("%s: status %d, want %d\n%s", name, got.status, c.status, got.stderr)
		}
	}
}

func TestValuesOfALaterVersionAreCounted(t *testing.T) {
	recording := save(t, rewrite(t, "v1/hns-63.1.qt", func(event trace.Event) {
		switch e := event.(type) {
		case *trace.Fault:
			if e.Verb == trace.VerbPostSend {
				e.Verb, e.Cause = 101, 102
			}
		case *trace.Buffer:
			if e.Kind == trace.KindSQ {
				e.Kind, e.Object, e.Source = 103, 104, 105
			}
		case *trace.Populate:
			e.Call = 106
		}
	})...)
	for format := range strings.FieldsSeq("text markdown html pprof folded perfetto jsonl") {
		output(t, "report", recording, "--format", format)
	}
	report := output(t, "report", recording, "--format", "json")
	want := parseLeaves(t, readFile(t, samples, "v1/hns-63.1.json"))["verbs.post_send"]
	for verb, file := range map[string]string{"101": recording, "bind_mw": save(t, bytes.ReplaceAll(report, []byte(`"101"`), []byte(`"bind_mw"`)))} {
		if got := parseLeaves(t, output(t, "report", file, "--format", "json")).at("verbs." + verb); got != want {
			t.Errorf("verb %s has %s faults, want %s", verb, got, want)
		}
		output(t, "diff", file, "v1/hns-64.0.qt")
	}
}
