package onhost

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// runVariant traces one variant of a workload, and checks that its recording gives the same report.
func runVariant(t *testing.T, status int, workload, variant string) (r *harness.Report, stdout string) {
	t.Helper()
	need.Root(t)
	dir := t.TempDir()
	recording, output := filepath.Join(dir, "run.qt"), filepath.Join(dir, "run.json")
	stdout, _ = harness.Run(t, status, harness.Qtrace(t),
		"run", "--record", recording, "--format", "json", "-o", output, "--", harness.Workload(t, workload), variant)
	live, err := os.ReadFile(output)
	harness.Must(t, err)
	harness.RequireSameReplay(t, recording, live, "")
	r = harness.ParseReport(t, live)
	r.RequireComplete(t)
	return r, stdout
}

// printedAfter returns the number that follows a word in a workload's output.
func printedAfter(t *testing.T, stdout, word string) (number int) {
	t.Helper()
	_, rest, _ := strings.Cut(stdout, word+" ")
	if _, err := fmt.Sscan(rest, &number); err != nil {
		t.Fatalf("no %s in %q", word, stdout)
	}
	return number
}

func TestAnAnnouncedRingIsFollowed(t *testing.T) {
	for _, c := range []struct {
		variant, kind string // of the buffer that gets the faults, if any does
		rows          int    // of kind sq
	}{
		{"daemon", "sq", 2}, {"renamed", "rq", 1},
		{"clonevm", "sq", 1}, {"vfork", "sq", 1}, {"outlived", "sq", 1}, {"lent", "sq", 1},
		{"fixed", "sq", 1}, {"onto", "sq", 1}, {"emptied", "sq", 1}, {"patched", "sq", 1}, {"moved", "sq", 2}, {"remapped", "sq", 2},
		{"withdrawn", "", 1}, {"reused", "", 1}, {"dontfork", "", 1},
	} {
		t.Run(c.variant, func(t *testing.T) {
			r, stdout := runVariant(t, 0, "announced", c.variant)
			faults := printedAfter(t, stdout, "faults")
			if faults < 64 {
				t.Fatalf("the workload took %d faults on 64 cold pages", faults)
			}
			want := map[string]int{"sq": 0, "rq": 0, "cq": 0}
			if c.kind != "" {
				want[c.kind] = faults
			}
			harness.Equal(t, "data-path faults", want, map[string]int{"sq": r.Datapath("sq"), "rq": r.Datapath("rq"), "cq": r.Datapath("cq")})
			harness.Equal(t, "send queues", c.rows, r.Count("sq"))
		})
	}
}

func TestAChildThatDiesOnAWithheldRingDidNotUseIt(t *testing.T) {
	r, stdout := runVariant(t, 0, "announced", "withheld")
	harness.Equal(t, "the child's signal", 11, printedAfter(t, stdout, "child_signal"))
	harness.Equal(t, "crashes", 1, len(r.OfRule("child-crash")))
	harness.Equal(t, "faults on the ring", 0, r.Datapath("sq"))
}

func TestChildrenThatOnlyExecGetNoBuffers(t *testing.T) {
	r, _ := runVariant(t, 0, "announced", "spawner")
	harness.Equal(t, "send queues", 1000, r.Count("sq"))
	harness.Equal(t, "findings", nil, r.Findings)
}

func TestAttachFindsOneRingInASharedAddressSpace(t *testing.T) {
	m := harness.Host(t)
	w := harness.Start(t, harness.Workload(t, "announced"), "pair")
	w.Await("ready")
	pid, _ := strconv.Atoi(w.ID())
	tracer := m.Attach("", "", pid)
	_, err := fmt.Fprintln(w.Input)
	harness.Must(t, err)
	faults := printedAfter(t, "faults "+w.Await(`faults (\d+)\n`), "faults")
	r := tracer.Ended(0)
	r.RequireExact(faults, "sq")
	harness.Equal(t, "send queues", 1, r.Count("sq"))
}

func TestMprotectOfLockedMemoryIsAPopulate(t *testing.T) {
	r, stdout := runVariant(t, 0, "announced", "locked")
	harness.Equal(t, "the workload's faults", 64, printedAfter(t, stdout, "faults"))
	harness.Equal(t, "populated pages", 64, r.OfKind("sq")[0].Faults.Populate)
}

func TestPeakMemoryIsTheProgramsOwn(t *testing.T) {
	m := harness.Host(t)
	// The first is far smaller than the tracer that starts it, and the second larger.
	for _, program := range []string{"grep VmHWM /proc/self/status", `bash -c 'printf -v x %150000000s; grep VmHWM /proc/$$/status; :'`} {
		own := printedAfter(t, strings.ReplaceAll(m.Run("qtrace run --format jsonl -o events -- "+program), "\t", " "), "VmHWM:") << 10
		peak := printedAfter(t, m.Run(`grep -o '"peak_bytes":[0-9]*' events | tail -1 | tr : ' '`), `"peak_bytes"`)
		// The kernel's counters are summed lazily, and the program goes on a little after it has looked.
		if slack := 2 << 20; peak == 0 || peak < own-slack || peak > own+slack {
			t.Errorf("%s: a peak of %d bytes, and VmHWM is %d", program, peak, own)
		}
	}
}
