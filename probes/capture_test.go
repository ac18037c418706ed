package probes

import (
	"bufio"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"qtrace/probes/internal/capture"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/live"
	"qtrace/test/guest"
	"qtrace/trace"
)

var (
	captureAgain = flag.Bool("capture", false, "write the runs in internal/capture/testdata again; needs root and a guest")
	captureInto  = flag.String("capture-into", "", "in the guest: the folder with the workloads, which also gets the runs")
)

// A captureRun is a command line of test/workloads. One that is attached to must print "ready" and wait for a line.
type captureRun struct {
	name, command, env string
	inGuest, attach    bool
}

var captureRuns = []captureRun{
	{name: "causes", command: "causes"},
	{name: "allocring-attach", command: "allocring", attach: true},
	{name: "lap", command: "lap -d 1024 hns_0 erdma_0 mlx5_0 mthca0", env: "WITNESS=witness", inGuest: true},
	{name: "lap-attach", command: "lap -w -d 1024 hns_0 erdma_0 mlx5_0 mthca0", env: "WITNESS=witness", inGuest: true, attach: true},
	{name: "spill", command: "pitfalls spill", env: "RDMAV_FORK_SAFE=1", inGuest: true},
	{name: "stale-munmap", command: "pitfalls stale_munmap", inGuest: true},
	{name: "memlock-limit", command: "pitfalls memlock_limit", inGuest: true},
}

// captureFolder is where the workloads run, and so a path that the captures hold.
const captureFolder = "/tmp/qtrace-capture"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// useMachine has the test's sessions call wrap once the maps exist, and before any hook is loaded.
func useMachine(t *testing.T, wrap func(*kernel.Kernel) live.Machine) {
	newMachine = wrap
	t.Cleanup(func() { newMachine = live.New })
}

// TestCapture does nothing without one of its flags.
func TestCapture(t *testing.T) {
	if *captureInto != "" {
		captureAll(t, *captureInto, *captureInto, true)
	}
	if !*captureAgain {
		return
	}
	testdata, err := filepath.Abs("internal/capture/testdata")
	must(t, err)
	g, err := guest.Boot(guest.Config{})
	must(t, err)
	defer func() { must(t, g.Close()) }()
	for _, run := range captureRuns {
		name := strings.Fields(run.command)[0]
		if _, err := os.Stat(filepath.Join(g.Dir, name)); err != nil {
			_, err = guest.BuildWorkload(name, g.Dir)
			must(t, err)
		}
	}
	self, err := os.Executable()
	must(t, err)
	must(t, exec.Command("cp", self, g.Dir+"/capture").Run())
	result, err := g.Run(t.Context(), "./capture -test.run '^TestCapture$' -capture-into "+guest.Quote(g.Dir))
	if must(t, err); result.Status != 0 {
		t.Fatal(result)
	}
	runs, err := filepath.Glob(g.Dir + "/*.json.gz")
	must(t, err)
	must(t, exec.Command("cp", append(runs, testdata)...).Run())
	captureAll(t, g.Dir, testdata, false)
}

func captureAll(t *testing.T, workloads, into string, inGuest bool) {
	must(t, os.Mkdir(captureFolder, 0o755))
	defer func() { must(t, os.RemoveAll(captureFolder)) }()
	t.Chdir(captureFolder)
	for _, run := range captureRuns {
		if run.inGuest == inGuest {
			must(t, exec.Command("cp", filepath.Join(workloads, strings.Fields(run.command)[0]), ".").Run())
			must(t, run.capture(t).Save(filepath.Join(into, run.name+".json.gz")))
		}
	}
}

func (c captureRun) capture(t *testing.T) *capture.Run {
	var machine *capture.Machine
	useMachine(t, func(k *kernel.Kernel) live.Machine {
		machine = capture.Record(live.New(k))
		return machine
	})
	args, env := strings.Fields("./"+c.command), strings.Fields(c.env+" LC_ALL=C")
	output, stdout, err := os.Pipe()
	must(t, err)
	printed := bufio.NewReader(output)
	var s *Session
	var ready string
	var pid int
	if c.attach {
		workload := exec.Command(args[0], args[1:]...)
		workload.Env, workload.Stdout = env, stdout
		input, err := workload.StdinPipe()
		must(t, err)
		must(t, workload.Start())
		defer func() { must(t, workload.Wait()) }()
		defer func() { _ = input.Close() }()
		ready, err = printed.ReadString('\n')
		must(t, err)
		pid = workload.Process.Pid
		s, err = Attach(Options{Latency: true}, Target{PIDs: []int{pid}})
		must(t, err)
		machine.Attached = pid
		for s.hasWork() {
			s.catchUp()
		}
		must(t, input.Close())
	} else {
		s, err = Run(Options{Latency: true}, Command{Args: args, Env: env, Stdout: stdout})
		must(t, err)
		pid = s.Command().Pid
	}
	must(t, stdout.Close())
	must(t, s.Stream(t.Context(), func(event trace.Event) {
		if loss, ok := event.(*trace.Loss); ok {
			t.Errorf("%s: %s", c.name, loss.Reason)
		}
	}))
	rest, err := io.ReadAll(printed)
	must(t, err)
	witness, _ := os.ReadFile("witness." + strconv.Itoa(pid)) // only some workloads write one
	machine.Output = ready + string(rest) + string(witness)
	return machine.Run
}
