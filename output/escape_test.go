package output

import (
	"encoding/json"
	"html"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"qtrace/internal/layout"
	"qtrace/internal/need"
	"qtrace/report"
)

// hostile is a name that means something to a terminal, to HTML, to Markdown and to a forge.
const hostile = "\x1b]2;x\a\u009b\u202e\xff\r\n# ;|\"'><img src=x></table></script> `a` *b* _c_ ~~d~~ [e](f) ![g](h) &amp; www.a.example a@b.example http://c.example \\"

func hostileDocuments(t *testing.T, format Format) []string {
	t.Helper()
	var documents []string
	for _, r := range []*report.Report{troubledReport(), listReport(), jobReport()} {
		appendToStrings(reflect.ValueOf(r), hostile)
		documents = append(documents, written(t, format, r))
	}
	if format.Compares() {
		c := fixComparison()
		appendToStrings(reflect.ValueOf(c), hostile)
		documents = append(documents, compared(t, format, c))
	}
	return documents
}

func TestNoFormatCanSteerATerminal(t *testing.T) {
	for format := range Format(len(formats)) {
		var documents []string
		if format.reports() && format != Pprof {
			documents = hostileDocuments(t, format)
		}
		if format.streams() {
			documents = append(documents, streamed(t, format, hostile))
		}
		for _, document := range documents {
			for line := range strings.SplitSeq(document, "\n") {
				if layout.Printable(line) != line || strings.HasPrefix(line, "# ;") {
					t.Errorf("%s: %q", format, line)
				}
			}
		}
	}
}

func tagsOf(page string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`<[a-z]\w*`).FindAllString(page, -1))))
}

func TestNamesStayTextInHTML(t *testing.T) {
	harmless := tagsOf(written(t, HTML, troubledReport()))
	for _, page := range hostileDocuments(t, HTML) {
		for _, tag := range tagsOf(page) {
			if !slices.Contains(harmless, tag) {
				t.Errorf("a name made a %s>", tag)
			}
		}
		if strings.Contains(page, `"'>`) || strings.Count(page, "</script>") != 1 || !strings.Contains(html.UnescapeString(page), layout.Printable(hostile)) {
			t.Errorf("the name is not there as text:\n%s", page)
		}
	}
}

// The witness is GitHub's own renderer, with raw HTML allowed.
func TestNamesStayTextInMarkdown(t *testing.T) {
	program := need.Program(t, "cmark-gfm")
	harmless := []string{"<code", "<h2", "<h3", "<hr", "<li", "<strong", "<table", "<tbody", "<td", "<th", "<thead", "<tr", "<ul"}
	for _, document := range hostileDocuments(t, Markdown) {
		render := exec.Command(program, "--unsafe", "-e", "table", "-e", "strikethrough", "-e", "autolink", "-e", "tasklist")
		render.Stdin = strings.NewReader(document)
		page, err := render.Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, tag := range tagsOf(string(page)) {
			if !slices.Contains(harmless, tag) {
				t.Errorf("a name made a %s> in:\n%s", tag, page)
			}
		}
		if text := html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(string(page), "")); !strings.Contains(text, layout.Printable(hostile)) {
			t.Errorf("the name is not there as text:\n%s", text)
		}
	}
}

func TestNamesSurviveJSON(t *testing.T) {
	var back report.Report
	if err := json.Unmarshal([]byte(hostileDocuments(t, JSON)[0]), &back); err != nil {
		t.Fatal(err)
	}
	if got, want := back.Processes[0].Comm, "lap"+strings.ToValidUTF8(hostile, "\ufffd"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestANameIsOneFrame(t *testing.T) {
	for line := range strings.Lines(hostileDocuments(t, Folded)[0]) {
		line = strings.TrimPrefix(line, "[inconclusive: the program failed];")
		if frames := 1 + strings.Count(line, ";"); line != "[no stack] 1887\n" && (frames != 4 || !strings.HasSuffix(line, ";[sq datapath] 192\n")) {
			t.Errorf("%d frames in %q", frames, line)
		}
	}
	p, err := profile.ParseData([]byte(hostileDocuments(t, Pprof)[0]))
	if err != nil {
		t.Fatal(err)
	}
	if text := strings.ReplaceAll(p.String(), "\n", ""); layout.Printable(text) != text {
		t.Errorf("the profile can steer pprof's terminal:\n%q", text)
	}
}
