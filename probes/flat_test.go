package probes

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"qtrace/internal/need"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/live"
	"qtrace/test/guest"
	"qtrace/trace"
)

// filtered is a machine that passes on only the records for which keep holds.
type filtered struct {
	live.Machine
	keep func(kernel.Record) bool
}

func (m filtered) Drain(read func(kernel.Record)) {
	m.Machine.Drain(func(record kernel.Record) {
		if m.keep(record) {
			read(record)
		}
	})
}

func filterRecords(t *testing.T, keep func(kernel.Record) bool) {
	useMachine(t, func(k *kernel.Kernel) live.Machine { return filtered{live.New(k), keep} })
}

func TestTheFilterForgetsOnlyWhatHasEnded(t *testing.T) {
	need.Root(t)
	const generations = 400
	workload, err := guest.BuildWorkload("marks", t.TempDir())
	must(t, err)
	defer func(usual time.Duration) { clearEvery = usual }(clearEvery)
	clearEvery = 0
	passed, refused := map[uint64]int{}, map[uint64]int{}
	filterRecords(t, func(record kernel.Record) bool {
		if record.Head().Type != kernel.RecordFault {
			return true
		}
		if fault := kernel.As[kernel.Fault](record); fault.Flags&kernel.FaultWanted != 0 {
			passed[fault.Address]++
		} else {
			refused[fault.Address]++
		}
		return true
	})

	stdin, input, err := os.Pipe()
	must(t, err)
	stdout, err := os.Create(t.TempDir() + "/output")
	must(t, err)
	output := func() string {
		text, err := os.ReadFile(stdout.Name())
		must(t, err)
		return string(text)
	}
	sweeps := 0 // since it was ready
	tick := func() {
		const enough = 4
		if sweeps < enough && output() != "" {
			if sweeps++; sweeps == enough {
				must(t, input.Close())
			}
		}
	}
	s, err := Run(Options{Delay: time.Microsecond, Tick: tick, EveryFault: true}, Command{Args: []string{workload, fmt.Sprint(generations)}, Stdin: stdin, Stdout: stdout})
	must(t, err)
	must(t, s.Stream(t.Context(), func(trace.Event) {}))
	must(t, stdin.Close())
	must(t, stdout.Close())

	lines := strings.Split(strings.TrimSpace(output()), "\n")[1:]
	if len(lines) != 8+2*generations {
		t.Fatalf("the workload printed %d lines", len(lines))
	}
	for i, line := range lines {
		var state string
		var address uint64
		_, err := fmt.Sscan(line, &state, &address)
		must(t, err)
		if isLive := state == "live"; (passed[address] > 0) != isLive || (refused[address] > 0) == isLive {
			t.Errorf("write %d, to a buffer that is %s: %d faults passed the filter and %d did not", i, state, passed[address], refused[address])
		}
	}
}

// shell is a process that carries out each line that it is given.
type shell struct {
	*exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

func startShell(t *testing.T) shell {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh")
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	return shell{cmd, input, bufio.NewReader(output)}
}

func (sh shell) do(t *testing.T, line string) {
	t.Helper()
	_, err := fmt.Fprintln(sh.input, line)
	must(t, err)
	_, err = sh.output.ReadString('\n')
	must(t, err)
}

func openPerfEvents(t *testing.T) (count int) {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == "anon_inode:[perf_event]" {
			count++
		}
	}
	return count
}

func TestEventsAreClosedWithTheLastThreadThatHasThem(t *testing.T) {
	need.Root(t)
	stays, ends, forks := startShell(t), startShell(t), startShell(t)
	// Nothing tells of the child, as if the ring had been full.
	filterRecords(t, func(record kernel.Record) bool {
		pid := int(record.Head().Pid)
		return record.Head().Type != kernel.RecordFork && (pid == stays.Process.Pid || pid == ends.Process.Pid || pid == forks.Process.Pid)
	})
	s, err := Attach(Options{RingBytes: os.Getpagesize(), Delay: time.Millisecond}, Target{PIDs: []int{stays.Process.Pid, ends.Process.Pid, forks.Process.Pid}})
	must(t, err)
	defer s.Close()
	all := openPerfEvents(t)
	stays.do(t, "for i in $(seq 50); do /bin/true; done; echo")
	if s.kernel.Losses().Records == 0 {
		t.Fatal("no record was lost")
	}
	ends.do(t, "echo; exit")
	forks.do(t, "exec 3<&0; (echo; read line <&3) & exit")
	for _, sh := range []shell{ends, forks} {
		_, err = sh.Process.Wait()
		must(t, err)
	}

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	each, ticksAlone := s.members[stays.Process.Pid].family.events.Len(), 0
	var open []int
	s.options.Tick = func() {
		if len(s.Processes()) > 1 {
			return
		}
		if ticksAlone++; ticksAlone == 3 {
			open = append(open, openPerfEvents(t))
			must(t, forks.input.Close())
		}
		if ticksAlone > 3 && openPerfEvents(t) == all-2*each {
			open = append(open, all-2*each)
			stop()
		}
	}
	must(t, s.Stream(ctx, func(trace.Event) {}))
	if len(open) != 2 || open[0] != all-each {
		t.Errorf("of %d events, %v were open while an unknown child lived and after it", all, open)
	}
}

func TestATallyAfterTheExitCountsForNothing(t *testing.T) {
	need.Root(t)
	sh := startShell(t)
	s, err := Attach(Options{}, Target{PIDs: []int{sh.Process.Pid}})
	must(t, err)
	defer s.Close()
	must(t, sh.input.Close())
	_, err = sh.Process.Wait()
	must(t, err)
	s.drain()
	before := s.decoder.Faults()
	late := make(kernel.Record, kernel.RecordStructs[kernel.RecordTally].Size())
	*kernel.As[kernel.Tally](late) = kernel.Tally{Head: kernel.Head{Type: kernel.RecordTally, Pid: uint32(sh.Process.Pid), Size: uint16(len(late))}, Faults: 1000}
	if s.decoder.Decode(late); s.decoder.Faults() != before || len(s.Processes()) > 0 {
		t.Errorf("it added %d faults, and the processes are %v", s.decoder.Faults()-before, s.Processes())
	}
}

// The work of an attach must follow the number of threads, and not that number times the tries at a short-lived one.
func TestAnAttachInspectsEachThreadAFewTimes(t *testing.T) {
	need.Root(t)
	const parked, most = 500, 30
	workload, err := guest.BuildWorkload("strain", t.TempDir())
	must(t, err)
	sh := startShell(t)
	for _, line := range []string{"exec nice " + workload, fmt.Sprint("1 park ", parked), "2 start-chains"} {
		sh.do(t, line)
	}
	s, err := Attach(Options{Latency: true}, Target{PIDs: []int{sh.Process.Pid}})
	must(t, err)
	defer s.Close()
	t.Logf("%d inspections", s.inspected)
	if s.inspected < parked || s.inspected > most*parked {
		t.Errorf("%d inspections of %d threads", s.inspected, parked)
	}
}
