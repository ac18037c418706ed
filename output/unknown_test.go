package output

import (
	"io"
	"reflect"
	"strings"
	"testing"

	"qtrace/internal/layout"
	"qtrace/report"
)

// A report that a later qtrace saved has names that this one does not know.
func TestUnknownNamesShow(t *testing.T) {
	later := strings.NewReplacer(`"post_send"`, `"post_later"`, `"sq"`, `"laterq"`, `"write-protect"`, `"later-cause"`,
		`"child-crash"`, `"later-rule"`, `"error"`, `"fatal"`)
	r, err := report.Parse([]byte(later.Replace(written(t, JSON, troubledReport()))))
	if err != nil {
		t.Fatal(err)
	}
	for _, format := range []Format{Text, Markdown, HTML, JSON} {
		text := written(t, format, r)
		for _, name := range []string{"post_later", "laterq", "later-cause", "later-rule", "fatal"} {
			if !strings.Contains(text, name) {
				t.Errorf("%s lacks %s:\n%s", format, name, text)
			}
		}
		if text := compared(t, format, report.Compare(troubledReport(), r)); !strings.Contains(text, "post_later") || !strings.Contains(text, "laterq") {
			t.Errorf("the comparison in %s lacks a name:\n%s", format, text)
		}
	}
	healthy := healthyReport()
	healthy.Findings = r.Findings[:1]
	if text, tone := verdict(healthy); tone == layout.Good || !strings.Contains(text, "later-rule") {
		t.Errorf("a finding of unknown severity gives %q (%s)", text, tone)
	}
}

func setEnums(v reflect.Value, value uint64) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			setEnums(v.Elem(), value)
		}
	case reflect.Slice:
		for i := range v.Len() {
			setEnums(v.Index(i), value)
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			setEnums(field, value)
		}
	default:
		if v.Kind() == reflect.Uint8 && v.CanSet() {
			v.SetUint(value)
		}
	}
}

func TestEveryValueOfEveryEnumIsWritten(t *testing.T) {
	for _, value := range []uint64{0, 5, 30, 127, 255} {
		r, events := troubledReport(), everyEvent()
		setEnums(reflect.ValueOf(r), value)
		for _, event := range events {
			setEnums(reflect.ValueOf(event), value)
		}
		for format := range Format(len(formats)) {
			if format.reports() && written(t, format, r) == "" {
				t.Errorf("%s is empty for the value %d", format, value)
			}
			w := NewEventWriter(io.Discard, format)
			if stream(w, events, ""); format.streams() && w.Close() != nil {
				t.Errorf("%s, for the value %d: %v", format, value, w.Close())
			}
		}
	}
}
