package output

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"

	"qtrace/report"
)

func writeEveryWay(t *testing.T, r *report.Report) {
	t.Helper()
	var merger report.Merger
	merger.Add(r)
	merger.Add(troubledReport())
	for _, format := range []Format{Text, Markdown, HTML} {
		written(t, format, r)
		written(t, format, merger.Report())
		compared(t, format, report.Compare(r, troubledReport()))
		compared(t, format, report.Compare(troubledReport(), r))
	}
}

// A saved report may have been edited, and whatever parses must be shown.
func FuzzSavedReport(f *testing.F) {
	for _, r := range []*report.Report{troubledReport(), listReport(), jobReport()} {
		var compact bytes.Buffer
		if err := json.Compact(&compact, []byte(written(f, JSON, r))); err != nil {
			f.Fatal(err)
		}
		f.Add(compact.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, err := report.Parse(data); err == nil {
			writeEveryWay(t, r)
		}
	})
}

// Bytes seldom mutate into the numbers that break arithmetic, so these are put in by hand.
func TestExtremeNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var setExtremes func(reflect.Value)
	setExtremes = func(v reflect.Value) {
		extreme := []int64{0, 1, -1, math.MinInt64, math.MaxInt64}[random.IntN(5)]
		switch kind := v.Kind(); {
		case kind == reflect.Pointer && !v.IsNil():
			setExtremes(v.Elem())
		case kind == reflect.Slice:
			for i := range v.Len() {
				setExtremes(v.Index(i))
			}
		case kind == reflect.Struct:
			for _, field := range v.Fields() {
				setExtremes(field)
			}
		case !v.CanSet() || random.IntN(2) == 0:
		case kind == reflect.Uint64:
			v.SetUint(uint64(extreme))
		case kind == reflect.Int || kind == reflect.Int64:
			v.SetInt(extreme)
		}
	}
	for range 30 {
		for _, r := range []*report.Report{troubledReport(), listReport(), jobReport()} {
			setExtremes(reflect.ValueOf(r))
			writeEveryWay(t, r)
		}
	}
}
