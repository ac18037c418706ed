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

	"qtrace/analysis"
)

// writeJSONReport encodes one buffer at a time, since 100,000 of them at once would take half a gigabyte.
func writeJSONReport(w io.Writer, r *analysis.Report, _ Options) error {
	const list, indent = "\n  \"buffers\": [", "\n    "
	frame := *r
	frame.Buffers = []analysis.Buffer{}
	encoded, err := encodeJSON(&frame, "")
	if err != nil {
		return err
	}
	before, after, _ := bytes.Cut(encoded, []byte(list))
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "%s%s", before, list)
	for i := range r.Buffers {
		if encoded, err = encodeJSON(&r.Buffers[i], indent[1:]); err != nil {
			return err
		}
		end := ","
		if i == len(r.Buffers)-1 {
			end = "\n  "
		}
		fmt.Fprintf(out, "%s%s%s", indent, bytes.TrimSpace(encoded), end)
	}
	fmt.Fprintf(out, "%s", after)
	return out.Flush()
}

func writeJSONComparison(w io.Writer, c *analysis.Comparison, _ Options) error {
	encoded, err := encodeJSON(c, "")
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

func encodeJSON[T *analysis.Report | *analysis.Comparison | *analysis.Buffer](value T, prefix string) ([]byte, error) {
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
