package output

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/layout"
	"qtrace/report"
)

func TestANewSectionShowsInEveryFormat(t *testing.T) {
	devices := section{
		blocks: one(func(r *report.Report, limit limits) block {
			shown, left := first(r.Devices, limit.items)
			b := block{Title: "Devices", Table: layout.Table{Columns: []layout.Column{{Title: "device"}}}, Notes: leftOut(left, "device")}
			for _, device := range shown {
				b.Table.Add(layout.Text(device.Name)...)
			}
			return b
		}),
		in:   onScreen | onPage,
		list: streamedList("devices", func(r *report.Report) *[]report.Device { return &r.Devices }),
	}
	before := sections
	t.Cleanup(func() { sections = before })
	sections = append(slices.Clone(before), devices)

	r := troubledReport()
	r.Devices = slices.Repeat([]report.Device{{Name: "soft0"}}, 30)
	for _, format := range []Format{Text, Markdown, HTML} {
		if text := written(t, format, r); !strings.Contains(text, "soft0") || !strings.Contains(text, "more devices") {
			t.Errorf("%s lacks the section:\n%s", format, text)
		}
	}
	checkStreamedJSON(t, r)
}

// checkStreamedJSON also fails for a list whose key is not that of its field.
func checkStreamedJSON(t *testing.T, r *report.Report) {
	t.Helper()
	want, err := json.MarshalIndent(r, "", "  ")
	if got := written(t, JSON, r); err != nil || got != string(want)+"\n" {
		t.Errorf("%v; got\n%s\nwant\n%s", err, got, want)
	}
}

func TestStreamedJSONIsThatOfTheWholeReport(t *testing.T) {
	r := troubledReport()
	r.Warnings = []string{"\n  \"buffers\": ["}
	checkStreamedJSON(t, r)
	r.Buffers = []report.Buffer{}
	checkStreamedJSON(t, r)
}
