package output

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"qtrace/internal/layout"
)

const clockFormat = "15:04:05.000000"

// A document is what Text, Markdown and HTML have in common: the words and the
// figures, not yet escaped or laid out.
type document struct {
	Verdict string
	Tone    layout.Tone
	Alerts  []note // reasons to doubt the verdict
	Blocks  []block
	Footer  []note
}

// A block has a table, notes, or both.
type block struct {
	Title string
	Table layout.Table
	Notes []note
	// ShowTitle is for a terminal, where the first column's title or the notes'
	// labels otherwise do the title's job.
	ShowTitle bool
	// ID names a block that the HTML page narrows to a span of time.
	ID string
}

// A note is a paragraph behind a short label.
type note struct {
	Label string
	Tone  layout.Tone // of the label, or of the text where there is none
	Text  string
}

func (d *document) add(blocks ...block) {
	for _, s := range blocks {
		if len(s.Table.Rows)+len(s.Notes) > 0 {
			s.Table = s.Table.Trimmed()
			d.Blocks = append(d.Blocks, s)
		}
	}
}

// limits says how much of each list a document shows.
type limits struct {
	members  int // buffers under the row of their kind or advice
	kinds    int
	stalls   int
	advice   int
	messages int // findings that share a rule and a fix
	fixes    int // of one rule
	items    int // of any other list
	// foldFaulted lets queues that faulted share the row of the kinds past the limit.
	foldFaulted bool
	page        bool // the document is Markdown or HTML
	long        bool // a listing groups no buffers
}

func (l limits) with(options Options) limits {
	l.long = options.Long
	return l
}

// pageLimits is for a page that scrolls.
var pageLimits = limits{members: 10, kinds: 100, stalls: 10, advice: 100, messages: 10, fixes: 10, items: 20, page: true}

// first splits off the first n items, and counts the rest.
func first[T any](items []T, n int) (shown []T, left int) {
	n = min(n, len(items))
	return items[:n], len(items) - n
}

// leftOut is a note on the items of a list that are not shown, if there are any.
func leftOut(n int, noun string) []note {
	if n == 0 {
		return nil
	}
	return []note{{Tone: layout.Quiet, Text: "… and " + layout.Plural(n, "more "+noun) + "; --format json has all"}}
}

func labelled(label string, tone layout.Tone, texts []string, limit int) []note {
	var notes []note
	shown, left := first(texts, limit)
	for _, text := range shown {
		notes = append(notes, note{label, tone, text})
	}
	if left > 0 {
		notes = append(notes, note{label, tone, "… and " + layout.Count(left) + " more; --format json has all"})
	}
	return notes
}

// figure is a cell for a count, which is dimmed when it is zero.
func figure(n uint64, tone layout.Tone) layout.Cell {
	if n == 0 {
		tone = layout.Quiet
	}
	return layout.Cell{Text: layout.Count(n), Tone: tone}
}

// elapsed is empty for a time that was not spent, or not measured.
func elapsed(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return layout.Duration(d)
}

type named interface {
	~uint8
	fmt.Stringer
}

// ranked returns the keys that have a count, busiest first.
func ranked[K named](counts map[K]uint64) []K {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(key K) bool { return counts[key] == 0 })
	slices.SortStableFunc(keys, func(a, b K) int { return cmp.Compare(counts[b], counts[a]) })
	return keys
}

// breakdown gives counts as "post_send 142, poll_cq 3".
func breakdown[K named](counts map[K]uint64) string {
	var parts []string
	for _, key := range ranked(counts) {
		parts = append(parts, key.String()+" "+layout.Count(counts[key]))
	}
	return strings.Join(parts, ", ")
}

func addCounts[K comparable](sum, counts map[K]uint64) {
	for key, n := range counts {
		sum[key] += n
	}
}

func joinNames[T fmt.Stringer](values []T, separator string) string {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = value.String()
	}
	return strings.Join(names, separator)
}

// joinKnown joins the parts that are not empty.
func joinKnown(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}

// when returns text if the condition holds, and else nothing.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
