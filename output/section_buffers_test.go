package output

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

func TestAColumnOfZerosMakesRoomForTheVerb(t *testing.T) {
	r := healthyReport()
	r.Buffers = []report.Buffer{queue(trace.KindSQ, 17, 128)}
	r.Buffers[0].Device = "a-long-device-name"
	if text := written(t, Text, r); !strings.Contains(text, "write-protect  post_send\n") || strings.Contains(text, "SETUP") {
		t.Errorf("got\n%s", text)
	}
}

func TestASizeIsWhatExistedAtOnce(t *testing.T) {
	r := healthyReport()
	for i := range uint64(300) {
		b := report.Buffer{Identity: report.Identity{PID: 812, Kind: trace.KindMR, Address: 1 << 30, Bytes: 4 << 20}}
		b.Began, b.Ended = 1+2*i, 2+2*i
		r.Buffers = append(r.Buffers, b)
	}
	for _, format := range []Format{Text, Markdown, HTML} {
		if text := written(t, format, r); !regexp.MustCompile(`300 × mr\D+4 MiB`).MatchString(text) || strings.Contains(text, "GiB") {
			t.Errorf("%s adds up buffers that had ended:\n%s", format, text)
		}
	}
}

func TestAPageListsTheBuffersThatMatter(t *testing.T) {
	for name, costly := range map[string]report.Buffer{
		"populate": {Faults: report.PhaseCounts{Populate: 27284}},
		"pin":      {Faults: report.PhaseCounts{Pin: 27284}},
		"setup":    {Faults: report.PhaseCounts{Setup: 27284}},
		"datapath": {Faults: report.PhaseCounts{Datapath: 27284}},
		"slow pin": {PinTime: time.Second},
		"stall":    {Faults: report.PhaseCounts{Datapath: 1}, Stall: time.Second},
	} {
		for _, others := range []report.PhaseCounts{{}, {Datapath: 2}} {
			r := healthyReport()
			for number := range uint32(40) {
				b := report.Buffer{Faults: others}
				if number == 33 {
					b = costly
				}
				b.Identity = report.Identity{PID: 812, Kind: trace.KindMR, Object: trace.ObjectMR, Number: 100 + number, Device: "soft0"}
				r.Buffers = append(r.Buffers, b)
			}
			for _, format := range []Format{Markdown, HTML} {
				text := written(t, format, r)
				worst, listed := strings.Index(text, "soft0 mr 133"), strings.Count(text, "soft0 mr ")
				if worst < 0 || others.Datapath == 0 && worst != strings.Index(text, "soft0 mr ") {
					t.Errorf("%s, %s: the costly buffer is missing, or after an idle one:\n%s", name, format, text)
				}
				if want := leftOut(40-listed, "buffer")[0].Text; !strings.Contains(text, want) {
					t.Errorf("%s, %s: lacks %q:\n%s", name, format, want, text)
				}
			}
		}
	}
}
