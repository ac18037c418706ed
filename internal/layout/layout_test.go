package layout

import (
	"flag"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestUnits(t *testing.T) {
	for _, c := range [][2]string{
		{Count(0), "0"}, {Count(999), "999"}, {Count(1000), "1,000"}, {Count(-123456), "-123,456"},
		{Count(^uint64(0)), "18,446,744,073,709,551,615"},
		{Plural(1, "crash"), "1 crash"}, {Plural(2, "crash"), "2 crashes"}, {Plural(0, "process"), "0 processes"},
		{Bytes(0), "0 B"}, {Bytes(1023), "1023 B"}, {Bytes(1536), "1.5 KiB"}, {Bytes(1<<20 - 1), "1 MiB"}, {Bytes(^uint64(0)), "16 EiB"},
		{Duration(999), "999 ns"}, {Duration(14200), "14 µs"}, {Duration(999600), "1 ms"}, {Duration(9949 * time.Microsecond), "9.9 ms"},
		{Duration(time.Minute), "60 s"}, {Duration(90 * time.Minute), "1h30m0s"},
		{Printable("a\x1b[2J\r\n\u202e\xff\u009b队列"), `a\x1b[2J\r\n\u202e\xff\u009b队列`},
		{Clip("队列队列", 6), "队列…"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestWidth(t *testing.T) {
	for text, want := range map[string]int{"14 µs →": 7, "队列": 4, "ｑ": 2, "ｷｭｰ": 3, "e\u0301": 1, "⚡🚀": 4, "🌡": 1} {
		if got := Width(text); got != want {
			t.Errorf("%q takes %d columns, want %d", text, got, want)
		}
	}
}

var anyText = rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-z 队]{0,200}`),
	rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))

func checkLines(t *rapid.T, lines []string, width int) {
	for _, line := range lines {
		if Width(line) > width || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Fatalf("%q is unprintable or wider than %d", line, width)
		}
	}
}

func TestWrapLosesOnlySpaces(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, width := anyText.Draw(t, "text"), rapid.IntRange(4, 120).Draw(t, "width")
		lines := Wrap(text, width)
		checkLines(t, lines, width)
		checkLines(t, Hang("warning", Bad, text, 9, width, false), width)
		squeeze := strings.NewReplacer(" ", "").Replace
		if got := strings.Join(lines, ""); squeeze(got) != squeeze(Printable(text)) {
			t.Fatalf("got %q", lines)
		}
	})
}

func TestTablesFitAndNeverCutAFigure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := Table{Columns: []Column{{Title: "name"}, {Title: "n", Right: true}, {Title: "rest", Optional: true}}}
		for range rapid.IntRange(1, 5).Draw(t, "rows") {
			table.Add(Text(anyText.Draw(t, "name"), Count(rapid.Uint64().Draw(t, "n")), anyText.Draw(t, "rest"))...)
		}
		width := rapid.IntRange(1, 120).Draw(t, "width")
		lines := table.Lines(width, false)
		checkLines(t, lines, width)
		for i, row := range table.Rows {
			if width >= 40 && !strings.Contains(lines[i+1], row.Cells[1].Text) {
				t.Fatalf("%q lacks %s", lines[i+1], row.Cells[1].Text)
			}
		}
	})
}

func TestAColumnThatMayGoBelowKeepsItsEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := Table{Columns: []Column{{Title: "name"}, {Title: "site", Below: "from"}}}
		table.Add(Text(anyText.Draw(t, "name"), anyText.Draw(t, "site")+"::post")...)
		width := rapid.IntRange(1, 120).Draw(t, "width")
		lines := table.Lines(width, false)
		checkLines(t, lines, width)
		if width >= 10 && !strings.HasSuffix(lines[len(lines)-1], "::post") {
			t.Fatalf("got %q", lines)
		}
	})
}

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
