package output

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"qtrace/report"
)

// A jsonList is a list at the top level of the report that is encoded one item
// at a time. Encoding 100,000 buffers at once would take half a gigabyte.
type jsonList struct {
	key   string
	empty func(*report.Report)
	write func(*bufio.Writer, *report.Report) error // the items, without the brackets
}

// streamedList takes the list's name in the JSON, and its field.
func streamedList[T any](key string, field func(*report.Report) *[]T) *jsonList {
	const indent = "    "
	return &jsonList{
		key:   key,
		empty: func(r *report.Report) { *field(r) = []T{} },
		write: func(out *bufio.Writer, r *report.Report) error {
			items := *field(r)
			for i := range items {
				encoded, err := encodeJSON(&items[i], indent)
				if err != nil {
					return err
				}
				end := ","
				if i == len(items)-1 {
					end = "\n  "
				}
				if _, err := fmt.Fprintf(out, "\n%s%s%s", indent, bytes.TrimSpace(encoded), end); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// writeJSONReport encodes the report with its streamed lists empty, and fills each in where it opens.
func writeJSONReport(w io.Writer, r *report.Report, _ Options) error {
	outline, lists := *r, map[string]*jsonList{}
	for _, s := range sections {
		if s.list != nil {
			s.list.empty(&outline)
			lists[`  "`+s.list.key+`": [`] = s.list
		}
	}
	encoded, err := encodeJSON(&outline, "")
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	for line := range bytes.Lines(encoded) {
		opening := line[:bytes.IndexByte(line, '[')+1]
		fmt.Fprintf(out, "%s", opening)
		if list := lists[string(opening)]; list != nil {
			if err := list.write(out, r); err != nil {
				return err
			}
		}
		fmt.Fprintf(out, "%s", line[len(opening):])
	}
	return out.Flush()
}

func writeJSONComparison(w io.Writer, c *report.Comparison, _ Options) error {
	encoded, err := encodeJSON(c, "")
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

func encodeJSON[T any](value *T, prefix string) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent(prefix, "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	// encoding/json lets DEL, the C1 controls and direction overrides through, and
	// JSON ends up on terminals too. They can only be inside strings.
	var escaped []byte
	for rest := encoded.Bytes(); ; {
		at := bytes.IndexFunc(rest, func(r rune) bool { return r >= 0x7f && !strconv.IsPrint(r) })
		if at < 0 {
			return append(escaped, rest...), nil
		}
		r, size := utf8.DecodeRune(rest[at:])
		escaped, rest = appendEscape(append(escaped, rest[:at]...), r), rest[at+size:]
	}
}

func appendEscape(b []byte, r rune) []byte {
	for _, unit := range utf16.AppendRune(nil, r) {
		b = fmt.Appendf(b, `\u%04x`, unit)
	}
	return b
}

func appendJSONString(b []byte, text string) []byte {
	b = append(b, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case strconv.IsPrint(r):
			b = utf8.AppendRune(b, r)
		default:
			b = appendEscape(b, r)
		}
	}
	return append(b, '"')
}
