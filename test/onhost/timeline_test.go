package onhost

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"qtrace/internal/layout"
	"qtrace/test/harness"
	"qtrace/trace"
)

// pointer moves a pointer over a report in a wide and a narrow frame, and measures a comparison.
// Each event goes to the element that the browser finds at its place.
const pointer = `<!doctype html><link rel="icon" href="data:,">
<iframe src="page" width="1200" height="900"></iframe><iframe src="page" width="360" height="900"></iframe>
<iframe src="diff" width="1200" height="900"></iframe><script>
const all = (selector, root) => [...root.querySelectorAll(selector)];
function use(frame) {
  const page = frame.document, shown = (selector) => all(selector, page).filter((e) => e.checkVisibility());
  const point = (type, lane, share) => {
    const box = all(".lane", page)[lane].getBoundingClientRect(), clientX = box.left + share * box.width, clientY = box.top + box.height / 2;
    page.elementFromPoint(clientX, clientY).dispatchEvent(new frame.PointerEvent(type, { bubbles: true, clientX, clientY }));
    return shown("#tip").map((tip) => tip.textContent).join();
  };
  const rows = (block) => shown("[data-block=" + block + "] tbody tr").map((row) => all("td", row).map((cell) => cell.textContent).join("|"));
  const tables = () => ({
    kinds: rows("kinds"), threads: rows("threads"), delays: rows("delays"), buffers: rows("buffers"),
    findings: shown("[data-block=findings] dt.warning").length, command: page.querySelector(".span code")?.textContent,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
  const drag = (from, to) => (point("pointerdown", 0, from), point("pointermove", 0, to), point("pointerup", 0, to), tables());
  const ticks = shown(".axis b"), boxes = ticks.map((tick) => tick.getBoundingClientRect());
  const seen = {
    lanes: all(".lane", page).map((lane) => lane.parentElement.querySelector(".name").textContent + ": " +
      all("path, .mark", lane).map((shape) => shape.classList[0]).join(" ")),
    ticks: ticks.map((tick) => tick.textContent), ticksCollide: boxes.some((box, i) => i > 0 && box.left < boxes[i - 1].right),
    tips: [point("pointermove", 0, 0.35), point("pointermove", 1, 0.35), point("pointermove", 1, 0.82), point("pointermove", 1, 0.6)],
    whole: tables(), busy: drag(0.45, 0.25), late: drag(0.7, 0.9), quiet: drag(0.55, 0.65),
  };
  page.querySelector(".span button").click();
  return { ...seen, cleared: tables(), images: page.images.length };
}
onload = () => {
  const sides = all(".side", frames[2].document).map((side) => ({
    rows: all(".name", side).map((name) => name.textContent), tops: all(".name", side).map((name) => name.getBoundingClientRect().top),
    ticks: all(".axis span", side).map((tick) => tick.textContent + " at " + tick.offsetLeft),
    flame: side.querySelector(".flames .frame").offsetWidth, root: side.querySelector(".flames button").textContent,
  }));
  document.body.textContent = JSON.stringify({ frames: [use(frames[0]), use(frames[1])], sides });
};
</script>`

type shownTables struct {
	Kinds, Threads, Delays, Buffers []string
	Findings                        int
	Command                         string
	Overflows                       bool
}

type usedPage struct {
	Lanes, Ticks, Tips                []string
	TicksCollide                      bool
	Whole, Busy, Late, Quiet, Cleared shownTables
	Images                            int
}

type measuredSide struct {
	Rows, Ticks []string
	Tops        []float64
	Flame       float64
	Root        string
}

const threadWithMarkup = "<img src=x>"

// recordSlowMoment writes a trace in which a fork holds up one fault on a ring, and a registration
// comes later. The worse of its two rings takes some faults, and the other half as many.
func recordSlowMoment(t *testing.T, length time.Duration, worse trace.Kind, faults uint64) string {
	t.Helper()
	const pid, worker, page, ms = 100, 101, 4096, time.Millisecond
	at := func(when time.Duration, tid int) trace.Header { return trace.Header{Time: when, PID: pid, TID: tid} }
	from := func(site string) *trace.Stack { return &trace.Stack{Frames: []trace.Frame{{Function: site}}} }
	events := []trace.Event{
		&trace.Start{
			Wall: time.Date(2026, 3, 4, 12, 3, 4, 0, time.FixedZone("", 2*3600)), Mode: trace.ModeAttach, Rank: -1, Hooks: trace.MechanismFentry,
			Latency: true, Operations: true, ControlCalls: true, StuckFaults: true, Host: trace.Host{Name: "node", PageSize: page},
		},
		&trace.Process{Header: at(0, pid), Comm: "server", Origin: trace.OriginFound},
		&trace.Thread{Header: at(0, worker), Comm: threadWithMarkup},
	}
	rings := map[trace.Kind]uint64{trace.KindSQ: 1 << 30, trace.KindRQ: 2 << 30}
	for i, kind := range []trace.Kind{trace.KindSQ, trace.KindRQ} {
		events = append(events, &trace.Buffer{
			Header: at(0, pid), Range: trace.Range{Start: rings[kind], End: rings[kind] + 64*page}, ID: trace.BufferID(i + 1), Kind: kind, Source: trace.SourceAnnounced,
		})
	}
	post, now := from("post"), 2900*ms
	for kind, start := range rings {
		for i := range map[bool]uint64{true: faults, false: faults / 2}[kind == worse] {
			events, now = append(events, &trace.Fault{Header: at(now, worker), Address: start + i*page, Duration: 2000, Stack: post}), now+10000
		}
	}
	last, _ := events[len(events)-1].(*trace.Fault)
	last.Time, last.Duration, last.Delay = 3100*ms, 800*ms, trace.Delay{Reason: trace.ReasonLock}
	events = append(events,
		&trace.Operation{Header: at(3000*ms, pid), Activity: trace.ActivityFork, Duration: 1800 * ms, Stack: from("start_helper")},
		&trace.Control{Header: at(8400*ms, worker), Action: trace.ActionRegister, Object: trace.ObjectMR, Duration: 400 * ms, Stack: from("add_pool")},
		&trace.Stop{Header: trace.Header{Time: length}, Status: -1})
	var data bytes.Buffer
	w := trace.NewWriter(&data)
	for _, event := range events {
		w.Write(event)
	}
	harness.Must(t, w.Close())
	path := filepath.Join(t.TempDir(), "slow.qt")
	harness.Must(t, os.WriteFile(path, data.Bytes(), 0o644))
	return path
}

func TestTimelineInChromium(t *testing.T) {
	before, after := recordSlowMoment(t, 10*time.Second, trace.KindRQ, 40), recordSlowMoment(t, 20*time.Second, trace.KindSQ, 10)
	diff, _ := harness.Run(t, 0, harness.Qtrace(t), "diff", before, after, "--format", "html")
	seen := inChromium[struct {
		Frames []usedPage
		Sides  []measuredSide
	}](t, map[string]string{"/": pointer, "/page": harness.Replay(t, before, "--format", "html"), "/diff": diff})

	for _, page := range seen.Frames {
		harness.Equal(t, "lanes", []string{"server 100: fork", threadWithMarkup + " 101: fault register mark mark"}, page.Lanes)
		if !slices.Contains(page.Ticks, "12:03:08") || page.TicksCollide || page.Images > 0 || page.Whole.Overflows || page.Busy.Overflows {
			t.Errorf("the clock, a name or the width is wrong: %+v", page)
		}
		harness.Must(t, harness.Match(strings.Join(page.Tips, "\n=\n"), `(?s)\A12:03:07\.\d+, for .*\nfork, 1.8 s from start_helper\n=\n`+
			`.*fault, 800 ms from post: waited for the fork from start_helper on thread server 100.*\n=\n.*register, 400 ms from add_pool\n=\n\z`))
		checkSpan(t, before, page.Busy, 2)
		checkSpan(t, before, page.Late, 0)
		checkSpan(t, before, page.Quiet, 0)
		harness.Must(t, harness.Match(strings.Join(page.Late.Delays, "\n"), `\A12:03:12\.000000\|400 ms\|register\|.*\|add_pool\z`))
		harness.Equal(t, "buffers that faulted in the busy span", 2, len(page.Busy.Buffers))
		harness.Equal(t, "kinds in all", 3, len(page.Whole.Kinds))
		harness.Equal(t, "the tables once the span is cleared", page.Whole, page.Cleared)
	}

	b, a := seen.Sides[0], seen.Sides[1]
	harness.Equal(t, "rows before", []string{"faults", "server 100", threadWithMarkup + " 101", "rq", "sq"}, b.Rows)
	harness.Equal(t, "rows after", b.Rows, a.Rows)
	harness.Equal(t, "their places", b.Tops, a.Tops)
	harness.Equal(t, "time scale", b.Ticks, a.Ticks)
	harness.Equal(t, "counts", []string{"all 60", "all 15"}, []string{b.Root, a.Root})
	if ratio := b.Flame / a.Flame; ratio < 3.9 || ratio > 4.1 {
		t.Errorf("the flames of 60 and of 15 faults are %v and %v wide", b.Flame, a.Flame)
	}
}

// checkSpan compares the script's tables with the report of the command that the page offers for the same span.
func checkSpan(t *testing.T, recording string, shown shownTables, findings int) {
	t.Helper()
	var want struct {
		Time struct {
			Totals []struct {
				What  string
				Count int
				Total time.Duration `json:"total_ns"`
				Worst time.Duration `json:"worst_ns"`
			}
			Threads []struct{ TID int }
		}
		Buffers []struct {
			Kind   string
			Faults struct{ Setup, Datapath int }
			Stall  time.Duration `json:"stall_ns"`
		}
	}
	flags := strings.Fields(strings.TrimPrefix(shown.Command, "qtrace report FILE"))
	harness.ParseReport(t, []byte(harness.Replay(t, append(flags, "--format", "json", recording)...))).Decode(&want)
	var wantRows, gotRows []string
	for _, total := range want.Time.Totals {
		wantRows = append(wantRows, strings.Join([]string{total.What, layout.Duration(total.Total), layout.Count(total.Count), layout.Duration(total.Worst)}, "|"))
	}
	for _, row := range shown.Kinds {
		gotRows = append(gotRows, strings.Join(strings.Split(row, "|")[:4], "|"))
	}
	harness.Equal(t, shown.Command, wantRows, gotRows)
	wantRows = nil
	for _, b := range want.Buffers {
		if b.Faults.Setup+b.Faults.Datapath > 0 {
			wantRows = append(wantRows, strings.Join([]string{b.Kind, layout.Count(b.Faults.Setup), layout.Count(b.Faults.Datapath), layout.Duration(b.Stall)}, "|"))
		}
	}
	harness.Equal(t, "its buffers", slices.Sorted(slices.Values(wantRows)), slices.Sorted(slices.Values(shown.Buffers)))
	harness.Equal(t, "its threads and findings", []int{len(want.Time.Threads), findings}, []int{len(shown.Threads), shown.Findings})
}
