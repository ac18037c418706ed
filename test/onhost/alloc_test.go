package onhost

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// TestAllocUnderRaceDetector repeats the tests that share memory between
// goroutines or processes.
func TestAllocUnderRaceDetector(t *testing.T) {
	need.Program(t, "gcc")
	const names = "TestConcurrentUse|TestNoPageHasTwoOwners|TestTableSharedBetweenProcesses|TestIndexesPastTheEnd"
	out, _ := harness.Run(t, 0, "env", "CGO_ENABLED=1", "go", "test", "-race", "-count=1", "-v", "-run", names, "qtrace/alloc", "qtrace/alloc/dca")
	harness.RequirePassed(t, out, names)
}

func TestAllocHeaderCompilesCleanly(t *testing.T) {
	for compiler, language := range map[string]string{"gcc": "-std=c99 -D_DEFAULT_SOURCE", "g++": "-std=c++11 -x c++"} {
		flags := strings.Fields(language + " -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -O2 -pthread")
		program := filepath.Join(t.TempDir(), "allocring")
		// The header goes in twice, as it would in a program of two files.
		second := filepath.Join(t.TempDir(), "second.c")
		harness.Must(t, os.WriteFile(second, []byte(`#include "qtrace.h"`+"\n"), 0o600))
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
func checkAllocRing(t *testing.T, report *harness.Report, ready string, attached bool) {
	t.Helper()
	report.RequireComplete(t)
	var got []string
	for _, b := range report.OfKind("sq", "rq", "sge") {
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
	if crowd := len(report.OfKind("mr")); crowd != 1500 {
		t.Errorf("%d of the crowd of 1500 are reported", crowd)
	}
}

func TestAllocHeaderUnderRun(t *testing.T) {
	need.Root(t)
	stdout, stderr := harness.Run(t, 0, harness.Qtrace(t), "run", "--format", "json", "--", harness.Workload(t, "allocring"))
	checkAllocRing(t, harness.ParseReport(t, []byte(stderr)), stdout, false)
}

func TestAllocHeaderOnLateAttach(t *testing.T) {
	need.Root(t)
	program := harness.Start(t, harness.Workload(t, "allocring"))
	ready := program.Await(`ready (0x\w+)`)
	path := filepath.Join(t.TempDir(), "report.json")
	tracer := harness.Start(t, harness.Qtrace(t), "attach", "-p", program.ID(), "--format", "json", "-o", path)
	tracer.Await(`(tracing)`)
	_, err := fmt.Fprintln(program.Input)
	harness.Must(t, err)
	harness.Must(t, program.Wait())
	harness.Must(t, tracer.Wait())
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	checkAllocRing(t, harness.ParseReport(t, data), ready, true)
}
