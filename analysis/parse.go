package analysis

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"

	"qtrace/trace"
)

// ParseReport reads the JSON form of a report, as qtrace wrote it or as an
// editor or a script saved it again: in UTF-8 or UTF-16, with or without a
// byte-order mark, laid out and ordered in any way. Unknown fields are ignored.
func ParseReport(data []byte) (*Report, error) {
	data = toUTF8(data)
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
	r.fillIn()
	return r, nil
}

func decodeReport(data []byte) (*Report, error) {
	r := &Report{CommandStatus: -1, Rank: -1}
	return r, json.Unmarshal(data, r)
}

// toUTF8 undoes what Windows does to text. JSON starts with an ASCII
// character, so UTF-16 shows by a zero byte even where it has no mark.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe || data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff || data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	return bytes.TrimLeft(data, "\ufeff")
}

// present notes that a field is there, without the cost of decoding it.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

func checkIsReport(data []byte) error {
	var outline struct {
		Schema                                               json.RawMessage
		Complete, Processes, Buffers, Regressions, Scenarios present
	}
	err := json.Unmarshal(data, &outline)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if int(syntax.Offset) >= len(data) && strings.Contains(err.Error(), "unexpected end") {
			return errors.New("the JSON is cut short")
		}
		line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		return fmt.Errorf("not valid JSON at line %d: %w", line, err)
	}
	const advice = "; make one with --format json -o FILE"
	schema, schemaErr := strconv.ParseFloat(string(outline.Schema), 64)
	switch {
	case bool(outline.Regressions):
		return errors.New("this is the output of qtrace diff, not a report" + advice)
	case bool(outline.Scenarios):
		return errors.New("this is the output of qtrace verify; take the report of one scenario, as with jq '.scenarios[0].report'")
	case err != nil || schemaErr != nil:
		return errors.New(`not a qtrace report: it has no "schema" number` + advice)
	case schema > Schema:
		return fmt.Errorf("the report has schema %v and this qtrace reads %d; use a newer qtrace", schema, Schema)
	case schema != Schema || !bool(outline.Complete && outline.Processes && outline.Buffers):
		return errors.New(`not a qtrace report: it needs schema 1, "complete", "processes" and "buffers"` + advice)
	}
	return nil
}

// withWholeNumbers respells 128.0 and 1e+06, which tools that hold every number as a float write.
func withWholeNumbers(data []byte) []byte {
	respelt := make([]byte, 0, len(data))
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
				respelt, at = strconv.AppendFloat(respelt, value, 'f', 0, 64), end
			}
		}
		respelt, at = append(respelt, data[at:end]...), end
	}
	return respelt
}

// fillIn keeps the promises of a [Report] where the JSON left something out.
func (r *Report) fillIn() {
	r.Complete = r.Complete && len(r.Incomplete) == 0 && r.Lost == 0
	if !r.Complete && len(r.Incomplete) == 0 {
		r.Incomplete = []string{"the report gives no reason"}
	}
	notNil(&r.Incomplete, &r.Warnings)
	notNil(&r.Scope.Kinds)
	notNil(&r.Scope.Verbs)
	notNil(&r.Scope.PIDs)
	notNil(&r.Devices)
	notNil(&r.Libraries)
	notNil(&r.Processes)
	notNil(&r.Buffers)
	notNil(&r.Stalls)
	notNil(&r.Madvise)
	notNil(&r.Crashes)
	notNil(&r.Findings)
	notNil(&r.Ranks)
	notNil(&r.Timeline.Buckets)
	notNil(&r.Samples)
	if r.Verbs == nil {
		r.Verbs = map[trace.Verb]uint64{}
	}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		notNil(&b.CallSites)
		notNil(&b.Madvise)
		if b.Verbs == nil {
			b.Verbs = map[trace.Verb]uint64{}
		}
		if b.Causes == nil {
			b.Causes = map[trace.Cause]uint64{}
		}
	}
}

func notNil[T any](lists ...*[]T) {
	for _, list := range lists {
		if *list == nil {
			*list = []T{}
		}
	}
}
