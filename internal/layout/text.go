// Package layout sets text for people to read: units, wrapped lines and tables,
// with untrusted names made harmless to a terminal.
package layout

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	unicodewidth "golang.org/x/text/width"
)

// Printable spells out, as Go escapes, whatever a terminal would act on or hide:
// control characters, direction overrides and bytes that are not UTF-8.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }) {
		return text
	}
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, text[0])
		case strconv.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
		text = text[size:]
	}
	return b.String()
}

func runeWidth(r rune) int {
	switch {
	case r < utf8.RuneSelf:
		return 1
	case unicode.In(r, unicode.Mn, unicode.Me):
		return 0
	}
	if kind := unicodewidth.LookupRune(r).Kind(); kind == unicodewidth.EastAsianWide || kind == unicodewidth.EastAsianFullwidth {
		return 2
	}
	return 1
}

// Width returns the columns that printable text takes.
func Width(text string) int {
	width := 0
	for _, r := range text {
		width += runeWidth(r)
	}
	return width
}

// split cuts text after as much as fits in width.
func split(text string, width int) (head, rest string) {
	for i, r := range text {
		if width -= runeWidth(r); width < 0 {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

// Clip shortens printable text to width, and marks the cut.
func Clip(text string, width int) string {
	if Width(text) <= width {
		return text
	}
	if width < 1 {
		return ""
	}
	head, _ := split(text, width-1)
	return head + "…"
}

// clipMiddle is Clip for a name whose end says most, as a function's does after its namespaces.
func clipMiddle(text string, width int) string {
	if Width(text) <= width {
		return text
	}
	head := Clip(text, width/3)
	_, tail := split(text, Width(text)-(width-Width(head)))
	for Width(head+tail) > width {
		_, size := utf8.DecodeRuneInString(tail)
		tail = tail[size:]
	}
	return head + tail
}

// Pad fills printable text with spaces up to width.
func Pad(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-Width(text)))
}

// Wrap makes text printable and breaks it into lines, inside a word only if the
// word is longer than a line.
func Wrap(text string, width int) []string {
	width = max(width, 2)
	var lines []string
	for text = Printable(text); ; {
		head, rest := split(text, width)
		if rest == "" {
			return append(lines, head)
		}
		if space := strings.LastIndexByte(head, ' '); rest[0] != ' ' && space > 0 {
			head, rest = text[:space], text[space:]
		}
		lines = append(lines, strings.TrimRight(head, " "))
		if text = strings.TrimLeft(rest, " "); text == "" {
			return lines
		}
	}
}

// Hang wraps text beside a label, which is given gutter columns if the width allows.
func Hang(label string, tone Tone, text string, gutter, width int, color bool) []string {
	gutter = min(gutter, width/2)
	label = Clip(Printable(label), gutter-1)
	margin := tone.Paint(label, color) + Pad("", gutter-Width(label))
	lines := Wrap(text, width-gutter)
	for i := range lines {
		lines[i], margin = margin+Clip(lines[i], width-gutter), Pad("", gutter)
	}
	return lines
}

// Tone is what a piece of text means to its reader.
type Tone uint8

// The tones.
const (
	Plain Tone = iota
	Quiet
	Strong
	Good
	Warning
	Bad
	Selected
)

var tones = [...]struct{ name, sgr string }{
	Plain: {"plain", ""}, Quiet: {"quiet", "2"}, Strong: {"strong", "1"},
	Good: {"good", "1;32"}, Warning: {"warning", "1;33"}, Bad: {"bad", "1;31"}, Selected: {"selected", "7"},
}

func (t Tone) String() string { return tones[t].name }

// Paint puts the tone's terminal colour on text, if color is set.
func (t Tone) Paint(text string, color bool) string {
	if !color || t == Plain || text == "" {
		return text
	}
	return "\x1b[" + tones[t].sgr + "m" + text + "\x1b[0m"
}
