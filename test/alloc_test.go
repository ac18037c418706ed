package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

const hugePagesFile = "/proc/sys/vm/nr_hugepages"

// TestAllocOnHugePages runs alloc's own tests where huge pages can be reserved.
func TestAllocOnHugePages(t *testing.T) {
	tests := filepath.Join(binDir, "alloc.test")
	build := exec.Command("go", "test", "-c", "-o", tests, "qtrace/alloc")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	onKernels(t, func(t *testing.T, l *lab) {
		l.install(tests)
		l.set(hugePagesFile, "32")
		const names = "TestRandomCallsAgreeWithSmaps|TestAllocTypeVariables|TestBadInput|TestMapCountLimit|Example_huge"
		requirePassed(t, l.run("CI=1 alloc.test -huge -seeds 2 -test.v -test.run "+guest.Quote(names)).Stdout, names)
	})
}

// TestAllocUnderRaceDetector repeats the tests that share memory between
// goroutines or processes.
func TestAllocUnderRaceDetector(t *testing.T) {
	need.Program(t, "gcc")
	const names = "TestConcurrentUse|TestNoPageHasTwoOwners|TestTableSharedBetweenProcesses|TestIndexesPastTheEnd"
	out, _ := printed(t, 0, "env", "CGO_ENABLED=1", "go", "test", "-race", "-count=1", "-v", "-run", names, "qtrace/alloc", "qtrace/alloc/dca")
	requirePassed(t, out, names)
}

// requirePassed checks that no test of a pattern has been renamed away.
func requirePassed(t *testing.T, out, names string) {
	t.Helper()
	for name := range strings.SplitSeq(names, "|") {
		if !strings.Contains(out, "--- PASS: "+name) {
			t.Errorf("%s did not run:\n%s", name, out)
		}
	}
}

// allocAnswer is what allocverbs prints.
type allocAnswer struct {
	Buffers []struct {
		Name           string
		Address, Bytes uint64
	}
	PostFaults   int
	ForkUnneeded bool
}

// traceAllocVerbs checks that each buffer that alloc gave to libibverbs is in
// the report once, with both the program's name and the kernel's device.
func traceAllocVerbs(l *lab, prefix, mode, device string) (allocAnswer, map[string]jsonBuffer) {
	l.t.Helper()
	report, result := l.trace("", prefix+"allocverbs "+mode+" "+device)
	var answer allocAnswer
	if err := json.Unmarshal([]byte(result.Stdout), &answer); err != nil || result.Status != 0 {
		l.t.Fatalf("allocverbs: %v, %s", err, result)
	}
	report.requireComplete(l.t)
	byName := map[string]jsonBuffer{}
	for _, b := range report.Buffers {
		if _, twice := byName[b.Name]; twice && b.Name != "" {
			l.t.Errorf("%q is reported twice", b.Name)
		}
		byName[b.Name] = b
	}
	for _, given := range answer.Buffers {
		if b := byName[given.Name]; given.Name != "own doorbell" && // only its page has a name
			(b.start() != given.Address || b.Device != device || !b.Pinned || b.Live) {
			l.t.Errorf("%+v is reported as %+v", given, b)
		}
	}
	if all := report.ofKind("mr", "srq"); slices.ContainsFunc(all, func(b jsonBuffer) bool { return b.Name == "" }) {
		l.t.Errorf("a buffer is reported beside its announcement: %+v", all)
	}
	if faults := report.Verbs["post_srq_recv"]; faults != answer.PostFaults {
		l.t.Errorf("%d faults in post_srq_recv, but getrusage counted %d", faults, answer.PostFaults)
	}
	return answer, byName
}

func TestAllocWithLibibverbs(t *testing.T) {
	onKernels(t, func(_ *testing.T, l *lab) {
		l.workloads("allocverbs")
		l.sub("traffic on rxe0", func(t *testing.T, l *lab) {
			l.set(hugePagesFile, "4")
			answer, buffers := traceAllocVerbs(l, "", "traffic", "rxe0")
			if len(answer.Buffers) != 10 {
				t.Errorf("got %+v, want two buffers of each of five allocators", answer.Buffers)
			}
			for name, want := range map[string]bool{"lazy send": false, "heap send": true, "if-needed send": !answer.ForkUnneeded} {
				if buffers[name].Dontfork != want {
					t.Errorf("%s: dontfork is not %t", name, want)
				}
			}
			// 64 KiB and a byte, which the program leaves to the pin.
			if lazy, populated := buffers["lazy receive"].Faults, buffers["populated receive"].Faults; lazy.Pin != 17 || populated.Populate != 17 || populated.Pin != 0 {
				t.Errorf("17 pages took the faults %+v when lazy and %+v when populated", lazy, populated)
			}
		})
		version := "44"
		if strings.HasPrefix(l.Kernel.Release, string(guest.Linux612)) {
			version = "64.0"
		}
		l.sub("parent domain of mlx5 "+version, func(t *testing.T, l *lab) {
			_, buffers := traceAllocVerbs(l, rdmaCore(t, version), "srq", "mlx5_0")
			// 4,095 requests and their wait queue take 8,192 slots of 32 bytes.
			if srq := buffers["own srq"]; srq.Kind != "srq" || srq.Faults.Populate != 64 || srq.Faults.Datapath != 0 {
				t.Errorf("got %+v, want an SRQ of 64 populated pages that never faults", srq)
			}
		})
	})
}

func TestAllocHeaderCompilesCleanly(t *testing.T) {
	for compiler, language := range map[string]string{"gcc": "-std=c99 -D_DEFAULT_SOURCE", "g++": "-std=c++11 -x c++"} {
		flags := strings.Fields(language + " -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -O2 -pthread")
		program := filepath.Join(t.TempDir(), "allocring")
		// The header goes in twice, as it would in a program of two files.
		second := filepath.Join(t.TempDir(), "second.c")
		must(t, os.WriteFile(second, []byte(`#include "qtrace.h"`+"\n"), 0o600))
		for _, cmd := range []*exec.Cmd{
			exec.Command(need.Program(t, compiler), append(flags, "-I../include", "-o", program, "workloads/allocring.c", second)...),
			exec.Command(program),
		} {
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", cmd, err, out)
			}
		}
	}
}

// checkAllocRing compares a report with what workloads/allocring.c says it does.
func checkAllocRing(t *testing.T, report *jsonReport, ready string, attached bool) {
	t.Helper()
	report.requireComplete(t)
	var got []string
	for _, b := range report.ofKind("sq", "rq", "sge") {
		got = append(got, fmt.Sprintf("%s %s %d %s %s: %d pages, %d setup, %d datapath",
			b.Source, b.Object, b.Number, b.Kind, b.Name, int(b.Bytes)/os.Getpagesize(), b.Faults.Setup, b.Faults.Datapath))
		if b.Name == "cold" && !strings.Contains(ready, b.Address) {
			t.Errorf("the cold ring is at %s, but the program said %q", b.Address, ready)
		}
	}
	want := []string{
		"announced qp 17 rq warm: 32 pages, 32 setup, 0 datapath",
		"announced qp 17 sge gone: 32 pages, 0 setup, 0 datapath",
		"announced qp 17 sq cold: 32 pages, 0 setup, 32 datapath",
	}
	if attached {
		want = []string{"announced qp 17 rq warm: 32 pages, 0 setup, 0 datapath", want[2]}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	if crowd := len(report.ofKind("mr")); crowd != 1500 {
		t.Errorf("%d of the crowd of 1500 are reported", crowd)
	}
}

func TestAllocHeaderUnderRun(t *testing.T) {
	need.Root(t)
	stdout, stderr := printed(t, 0, qtraceBinary(t), "run", "--format", "json", "--", workload(t, "allocring"))
	checkAllocRing(t, parseReport(t, []byte(stderr)), stdout, false)
}

func TestAllocHeaderOnLateAttach(t *testing.T) {
	need.Root(t)
	program := startDaemon(t, workload(t, "allocring"))
	ready := program.await(`ready (0x\w+)`)
	path := filepath.Join(t.TempDir(), "report.json")
	tracer := startDaemon(t, qtraceBinary(t), "attach", "-p", program.id(), "--format", "json", "-o", path)
	tracer.await(`(tracing)`)
	_, err := fmt.Fprintln(program.input)
	must(t, err)
	must(t, program.Wait())
	must(t, tracer.Wait())
	data, err := os.ReadFile(path)
	must(t, err)
	checkAllocRing(t, parseReport(t, data), ready, true)
}
