package probes

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"qtrace/internal/need"
	"qtrace/probes/internal/capture"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/live"
	"qtrace/trace"
)

// refuse replaces programs by one that the verifier refuses, since it reads a register that has no value.
func refuse(t *testing.T, programs ...string) {
	useMachine(t, func(k *kernel.Kernel) live.Machine {
		for _, name := range programs {
			k.Program(name).Instructions = asm.Instructions{asm.Mov.Reg(asm.R0, asm.R9).WithSymbol(name), asm.Return()}
		}
		return live.New(k)
	})
}

func TestARefusedProgramCostsOnlyItsGroup(t *testing.T) {
	need.Root(t)
	for group, programs := range map[string][]string{
		"":             nil,
		"signals":      {"on_signal"},
		"io-uring":     {"uring_fentry", "uring_kprobe", "on_uring_req"},
		"memory-calls": {"mmap_fexit", "mmap_kretprobe", "sys_exit"},
	} {
		t.Run("without "+group, func(t *testing.T) {
			refuse(t, programs...)
			events := traceUnread(t, Options{}, "sh", "-c", "trap : ABRT; kill -ABRT $$; exit 7")
			reasons := incompleteReasons(events)
			if group == "" && len(reasons) > 0 ||
				group != "" && (len(reasons) != 1 || !strings.Contains(reasons[0], "the hook group "+group+" is missing")) {
				t.Errorf("the trace is incomplete for %q", reasons)
			}
			if exits := capture.Only[*trace.Exit](events); len(exits) != 1 || exits[0].Status != 7 || len(capture.Only[*trace.Fault](events)) == 0 {
				t.Errorf("the faults or the exit are missing: %v", exits)
			}
			if seen := len(capture.Only[*trace.Signal](events)) == 1; seen == (group == "signals") {
				t.Errorf("the signal was seen: %v", seen)
			}
			isLibc := func(m *trace.Map) bool { return strings.Contains(m.Name, "libc.so") }
			if seen := slices.ContainsFunc(capture.Only[*trace.Map](events), isLibc); seen == (group == "memory-calls") {
				t.Errorf("the mmap of libc was seen: %v", seen)
			}

			var missing []string
			for _, check := range Diagnose(Options{}) {
				if check.Health == Broken {
					t.Errorf("doctor says that tracing cannot work: %+v", check)
				} else if check.Name == "groups" && check.Health == Limited {
					missing = append(missing, strings.Fields(check.Detail)[0])
				}
			}
			if strings.Join(missing, " ") != group {
				t.Errorf("doctor says that %q are missing", missing)
			}
		})
	}
}

func TestThereIsNoTraceWithoutARequiredGroup(t *testing.T) {
	need.Root(t)
	refuse(t, "on_exec")
	_, err := Run(Options{}, Command{Args: []string{"true"}})
	if _, ok := errors.AsType[*ebpf.VerifierError](err); !ok || !strings.Contains(err.Error(), "hook group processes") {
		t.Errorf("got %v", err)
	}
}
