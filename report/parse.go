package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"qtrace/trace"
)

// Parse reads the JSON form of a report, as qtrace wrote it or as an
// editor or a script saved it again: in UTF-8 or UTF-16, with or without a
// byte-order mark, laid out and ordered in any way. Unknown fields are ignored.
// A report that has lost a field which gates rely on is read as incomplete.
// A verb, kind, rule or other name that only a newer qtrace knows is kept.
func Parse(data []byte) (*Report, error) {
	data, err := toUTF8(data)
	if err != nil {
		return nil, fmt.Errorf("the report is not text: %w", err)
	}
	if err := checkIsReport(data); err != nil {
		return nil, err
	}
	r, err := decodeReport(data)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && strings.HasPrefix(mismatch.Value, "number ") {
		r, err = decodeReport(withWholeNumbers(data))
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("the report is malformed: %s cannot be the JSON %s", mismatch.Field, mismatch.Value)
	} else if err != nil {
		return nil, fmt.Errorf("the report is malformed: %w", err)
	}
	var fields outline
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, fmt.Errorf("the report is malformed: %w", err)
	}
	if why := fields.whyHollow(r); why != "" {
		r.Incomplete = append(r.Incomplete, why)
	} else if fields.isFirstRelease() {
		r.fillInFirstRelease()
	}
	if fields.Time != given {
		r.Time.Unseen = []string{"was saved without an account of time"}
	}
	r.fillIn()
	return r, nil
}

func decodeReport(data []byte) (*Report, error) {
	r := &Report{CommandStatus: -1, Rank: -1}
	return r, json.Unmarshal(data, r)
}

// toUTF8 decodes the text. UTF-16 may lack its byte-order mark; JSON starts
// with an ASCII character, so the place of the zero byte then gives the order.
func toUTF8(data []byte) ([]byte, error) {
	var unmarked transform.Transformer = transform.Nop
	if zero := bytes.IndexByte(data[:min(2, len(data))], 0); zero >= 0 {
		unmarked = unicode.UTF16([]unicode.Endianness{unicode.BigEndian, unicode.LittleEndian}[zero], unicode.IgnoreBOM).NewDecoder()
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unmarked), data)
	// A second conversion adds a second mark, and a newline of one byte after UTF-16 decodes as U+FFFD.
	return bytes.Trim(text, "\ufeff\ufffd"), err
}

func checkIsReport(data []byte) error {
	var top struct {
		Schema                                               json.RawMessage
		Complete, Processes, Buffers, Regressions, Scenarios presence
	}
	err := json.Unmarshal(data, &top)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if int(syntax.Offset) >= len(data) && strings.Contains(err.Error(), "unexpected end") {
			return errors.New("the JSON is cut short")
		}
		line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		return fmt.Errorf("not valid JSON at line %d: %w", line, err)
	}
	const advice = "; make one with --format json -o FILE"
	schema, schemaErr := strconv.ParseFloat(string(top.Schema), 64)
	switch {
	case top.Regressions != absent:
		return errors.New("this is the output of qtrace diff, not a report" + advice)
	case top.Scenarios != absent:
		return errors.New("this is the output of qtrace verify; take the report of one scenario, as with jq '.scenarios[0].report'")
	case err != nil || schemaErr != nil:
		return errors.New(`not a qtrace report: it has no "schema" number` + advice)
	case schema > Schema:
		return fmt.Errorf("the report has schema %v and this qtrace reads %d; use a newer qtrace", schema, Schema)
	case schema != Schema || top.Complete == absent || top.Processes == absent || top.Buffers == absent:
		return errors.New(`not a qtrace report: it needs schema 1, "complete", "processes" and "buffers"` + advice)
	}
	return nil
}

// withWholeNumbers rewrites 128.0 and 1e+06, which tools that hold every number as a float write.
func withWholeNumbers(data []byte) []byte {
	rewritten := make([]byte, 0, len(data))
	for at := 0; at < len(data); {
		end := at + 1
		switch c := data[at]; {
		case c == '"':
			for ; data[end] != '"'; end++ { // the JSON is known to be valid
				if data[end] == '\\' {
					end++
				}
			}
			end++
		case '0' <= c && c <= '9':
			for end < len(data) && strings.IndexByte("0123456789.eE+-", data[end]) >= 0 {
				end++
			}
			token := string(data[at:end])
			if value, err := strconv.ParseFloat(token, 64); err == nil && value == math.Trunc(value) && strings.ContainsAny(token, ".eE") {
				rewritten, at = strconv.AppendFloat(rewritten, value, 'f', 0, 64), end
			}
		}
		rewritten, at = append(rewritten, data[at:end]...), end
	}
	return rewritten
}

// fillInFirstRelease gives a report that the first release saved the fields that were added since.
func (r *Report) fillInFirstRelease() {
	r.Failure = r.WhyFailed()
	if r.Mode == trace.ModeRun && r.CommandStatus < 0 && r.Complete {
		r.Failure = cmp.Or(r.Failure, "the trace stopped before the command had ended")
	}
	r.Lacks = []Lack{{EvidenceDurations, "did not watch for faults that never end"}}
}

// fillIn keeps the promises of a [Report] where the JSON left something out.
func (r *Report) fillIn() {
	r.Complete = r.Complete && len(r.Incomplete) == 0 && r.Lost == 0
	if !r.Complete && len(r.Incomplete) == 0 {
		r.Incomplete = []string{"the report gives no reason"}
	}
	r.CrashCount, r.FindingCount = r.CrashTotal(), uint64(len(r.Findings))
	replaceNils(reflect.ValueOf(r))
}

// replaceNils makes every nil list and map in v an empty one.
func replaceNils(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		replaceNils(v.Elem())
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				replaceNils(field)
			}
		}
	case reflect.Slice:
		if v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		}
		for i := range v.Len() {
			replaceNils(v.Index(i))
		}
	case reflect.Map:
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
	}
}
