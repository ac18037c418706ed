package onhost

import (
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// inspector opens the page in a frame, clicks in its flame graph, and leaves what it saw in its own body.
const inspector = `<!doctype html><link rel="icon" href="data:,"><iframe src="page" width="1200" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (selector, root = page) => [...root.querySelectorAll(selector)];
  const seen = {
    verdict: page.querySelector("h1").innerText,
    text: page.body.innerText,
    tags: [...new Set(all("body *").map((e) => e.localName))],
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    fetched: frames[0].performance.getEntriesByType("resource").map((r) => r.name),
    sides: all(".side").map((side) => ({
      left: side.offsetLeft, top: side.offsetTop,
      bars: all(".timeline i", side).filter((e) => e.offsetHeight > 0).length,
      faulted: all(".pages .datapath", side).filter((e) => e.offsetWidth > 0).length,
      calm: all(".pages .calm", side).filter((e) => e.offsetWidth > 0).length,
    })),
  };
  const graph = all(".flames")[1];
  graph.open = true;
  const frame = all("button.hot", graph)[0], share = () => frame.offsetWidth / graph.offsetWidth;
  seen.share = share();
  frame.click();
  seen.zoomedShare = share();
  document.body.textContent = JSON.stringify(seen);
};
</script>`

type renderedPage struct {
	Verdict, Text      string
	Tags, Fetched      []string
	Overflows          bool
	Sides              []struct{ Left, Top, Bars, Faulted, Calm int }
	Share, ZoomedShare float64
}

// inChromium opens the file "/", whose script must leave JSON in its body, and decodes that. No other
// file than these may be asked for.
func inChromium[T any](t *testing.T, files map[string]string) (seen T) {
	t.Helper()
	var requests sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Store(r.URL.Path, true)
		_, _ = io.WriteString(w, files[r.URL.Path]) // the browser will show it
	}))
	defer server.Close()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	dom, _ := harness.Run(t, 0, need.Program(t, "chromium"), append(args, server.URL)...)
	_, body, _ := strings.Cut(dom, "<body>")
	body, _, _ = strings.Cut(body, "</body>")
	if err := json.Unmarshal([]byte(html.UnescapeString(body)), &seen); err != nil {
		t.Fatalf("%v in:\n%s", err, dom)
	}
	for path := range requests.Range {
		if name, _ := path.(string); files[name] == "" {
			t.Errorf("the page asked for %s", path)
		}
	}
	return seen
}

func renderPage(t *testing.T, page string) renderedPage {
	t.Helper()
	seen := inChromium[renderedPage](t, map[string]string{"/": inspector, "/page": page})
	if len(seen.Fetched) > 0 || seen.Overflows {
		t.Errorf("the page fetched %q; wider than the window: %t", seen.Fetched, seen.Overflows)
	}
	if seen.Share <= 0 || seen.Share > 0.9 || seen.ZoomedShare < 0.99 {
		t.Errorf("a click took a frame from %.2f of the flame graph to %.2f", seen.Share, seen.ZoomedShare)
	}
	return seen
}

func TestHTMLInChromium(t *testing.T) {
	const name = "<img src=x onerror=alert(1)>"
	cold, warm := traceRingwriter(t, "-n", name), traceRingwriter(t, "-n", name, "-w")

	page := renderPage(t, harness.Replay(t, cold.recording, "--format", "html"))
	harness.Must(t, harness.Match(page.Verdict, afterAnyLoss+`64 faults in the data path`))
	if !strings.Contains(page.Text, name) || slices.Contains(page.Tags, "img") {
		t.Errorf("the queue's name is not text: the page has the elements %q and says\n%s", page.Tags, page.Text)
	}
	if len(page.Sides) != 1 || page.Sides[0].Faulted != 64 || page.Sides[0].Bars == 0 {
		t.Errorf("want a timeline and 64 faulted pages, got %+v", page.Sides)
	}

	diff, _ := harness.Run(t, 0, harness.Qtrace(t), "diff", cold.recording, warm.recording, "--format", "html")
	page = renderPage(t, diff)
	if len(page.Sides) != 2 {
		t.Fatalf("want before and after, got %+v", page.Sides)
	}
	if b, a := page.Sides[0], page.Sides[1]; b.Top != a.Top || b.Left >= a.Left || b.Faulted != 64 || a.Faulted != 0 || a.Calm != 64 {
		t.Errorf("want 64 faulted pages beside 64 calm ones, got %+v", page.Sides)
	}
}
