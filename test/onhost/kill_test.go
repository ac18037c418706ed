package onhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"qtrace/test/harness"
)

var heldByDescriptor = regexp.MustCompile(`(?m)^(prog|map|link)_id:\s+([1-9]\d*)$`)

// bpfObjects lists what a process holds open, as kinds and ids.
func bpfObjects(pid int) (objects [][]string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		objects = append(objects, heldByDescriptor.FindAllStringSubmatch(string(text), -1)...)
	}
	return objects
}

// bpfObjectExists asks for the first id after the one before, which opens nothing.
func bpfObjectExists(t *testing.T, kind, number string) bool {
	id := uint32(harness.ParseNumber(t, number))
	var next uint32
	var err error
	switch kind {
	case "prog":
		program, failure := ebpf.ProgramGetNextID(ebpf.ProgramID(id - 1))
		next, err = uint32(program), failure
	case "map":
		found, failure := ebpf.MapGetNextID(ebpf.MapID(id - 1))
		next, err = uint32(found), failure
	default:
		var found link.Link
		if found, err = link.NewFromID(link.ID(id)); err == nil {
			next, err = id, found.Close()
		}
	}
	if !errors.Is(err, os.ErrNotExist) {
		harness.Must(t, err)
	}
	return err == nil && next == id
}

func TestSIGKILLLeavesNoMark(t *testing.T)             { killTracers(t, 30) }
func TestWideAHundredSIGKILLsLeaveNoMark(t *testing.T) { killTracers(t, 100) }

func killTracers(t *testing.T, times int) {
	m := harness.Host(t)
	var objects [][]string
	harness.KillAtRandom(m, times, "", func(tracer harness.Job) {
		tracer.Signal(syscall.SIGSTOP)
		objects = append(objects, bpfObjects(tracer.PID())...)
	})
	if len(objects) < times {
		t.Fatalf("the tracers held only %d objects", len(objects))
	}
	// The kernel frees them after a grace period.
	harness.Eventually(t, func() error {
		for _, object := range objects {
			if bpfObjectExists(t, object[1], object[2]) {
				return fmt.Errorf("%s %s is still there", object[1], object[2])
			}
		}
		return nil
	})
}

func TestSIGKILLOfRunLeavesTheCommandRunning(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget(harness.RunToReport + "-- strain")
	w.Do("start-calls")
	w.Signal(syscall.SIGKILL)
	harness.Eventually(t, func() error {
		if _, err := os.Stat(fmt.Sprintf("/proc/%d", w.PID())); err == nil {
			return errors.New("qtrace is still there")
		}
		return nil
	})
	w.Do("await-calls 5")
	w.Finish(128 + int(syscall.SIGKILL))
}
