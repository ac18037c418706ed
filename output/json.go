package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"qtrace/analysis"
)

func writeJSON[T *analysis.Report | *analysis.Comparison](w io.Writer, value T, _ Options) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// encoding/json lets DEL, the C1 controls and direction overrides through, and
	// JSON ends up on terminals too. They can only be inside strings.
	rest := encoded.Bytes()
	for {
		at := bytes.IndexFunc(rest, func(r rune) bool { return r >= 0x7f && !strconv.IsPrint(r) })
		if at < 0 {
			_, err := w.Write(rest)
			return err
		}
		r, size := utf8.DecodeRune(rest[at:])
		if _, err := w.Write(appendEscape(rest[:at:at], r)); err != nil {
			return err
		}
		rest = rest[at+size:]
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
