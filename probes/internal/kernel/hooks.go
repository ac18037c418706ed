package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"qtrace/trace"
)

// hook is a kernel function and the programs for its entry and its return,
// without the suffix of a mechanism.
type hook struct {
	functions   []string // the first that exists
	entry, exit string
	modules     []string // that may hold it, unless it is built in
}

func syscallHook(name, exit string) hook {
	prefix := map[string]string{"amd64": "__x64_sys_", "arm64": "__arm64_sys_"}[runtime.GOARCH]
	return hook{functions: []string{prefix + name}, entry: "call", exit: exit}
}

// callHooks are all there in any kernel: one that leaves a call out has a stub in its place.
var callHooks = []hook{
	syscallHook("mmap", "mmap"),
	syscallHook("munmap", ""),
	syscallHook("mremap", "call"),
	syscallHook("brk", "call"),
	syscallHook("madvise", "call"),
	syscallHook("process_madvise", "call"),
	syscallHook("mlock", "call"),
	syscallHook("mlock2", "call"),
	syscallHook("mlockall", "call"),
	syscallHook("shmat", "call"),
	syscallHook("shmdt", "call"),
	syscallHook("msync", ""),
	{functions: []string{"kernel_clone"}, entry: "call"},
}

func rdmaHook(entry, exit string, functions ...string) hook {
	return hook{functions, entry, exit, []string{"ib_uverbs", "ib_uverbs_support", "ib_core"}}
}

var rdmaHooks = []hook{
	rdmaHook("commit", "", "alloc_commit_idr_uobject"),
	rdmaHook("destroy", "destroyed", "destroy_hw_idr_uobject"),
	rdmaHook("resize", "changed", "ib_uverbs_resize_cq"),
	rdmaHook("resize", "changed", "ib_uverbs_rereg_mr"),
	rdmaHook("modify_srq", "changed", "ib_uverbs_modify_srq"),
	rdmaHook("pin", "pinned", "__ib_umem_get_va", "ib_umem_get"),
	rdmaHook("unpin", "", "ib_umem_release"),
	rdmaHook("map", "mapped", "ib_uverbs_mmap"),
}

// Hook loads the fault programs, and hooks process life and the memory calls.
// For the calls it takes the given mechanism, or the cheapest that works.
func (k *Kernel) Hook(wanted trace.Mechanism) (used trace.Mechanism, err error) {
	var beginID, endID uint32
	jobs := []func() error{
		func() (err error) { used, err = k.hookCalls(wanted); return err },
		func() (err error) { k.begin, beginID, err = k.loadWithID(bpfProgFaultBegin); return err },
		func() (err error) { k.end, endID, err = k.loadWithID(bpfProgFaultEnd); return err },
	}
	for _, name := range []string{bpfProgOnFork, bpfProgOnExec, bpfProgOnSignal, bpfProgOnExit, bpfProgOnModule} {
		jobs = append(jobs, func() error {
			// A kernel without modules has no such tracepoint.
			if err := k.hookTracepoint(name); name != bpfProgOnModule || !errors.Is(err, os.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	err = sideBySide(jobs)
	k.shared.BeginProgram, k.shared.EndProgram = beginID, endID
	return used, err
}

// sideBySide spreads the verifier's work over the CPUs, and returns the first job's error.
func sideBySide(jobs []func() error) error {
	errs := make([]error, len(jobs))
	var all sync.WaitGroup
	for i, job := range jobs {
		all.Go(func() { errs[i] = job() })
	}
	all.Wait()
	return cmp.Or(errs...)
}

func (k *Kernel) loadWithID(name string) (*ebpf.Program, uint32, error) {
	program, err := k.load(name, "")
	if err != nil {
		return nil, 0, err
	}
	info, err := program.Info()
	if err != nil {
		return nil, 0, err
	}
	id, _ := info.ID()
	return program, uint32(id), nil
}

func (k *Kernel) hookTracepoint(name string) error {
	program, err := k.load(name, "")
	if err != nil {
		return err
	}
	tracepoint := k.spec.Programs[name].AttachTo
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: program})
	if err != nil {
		return fmt.Errorf("tracepoint %s: %w", tracepoint, err)
	}
	k.keep(attached)
	return nil
}

func (k *Kernel) keep(links ...link.Link) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.links = append(k.links, links...)
}

// detach closes links side by side, since each waits for a grace period.
func detach(links []link.Link) {
	var all sync.WaitGroup
	for _, l := range links {
		all.Go(func() { _ = l.Close() }) // closing a descriptor frees it, whatever the result
	}
	all.Wait()
}

// ladder lists the mechanisms to try, in order.
func ladder(wanted trace.Mechanism) []trace.Mechanism {
	if wanted != trace.MechanismAuto {
		return []trace.Mechanism{wanted}
	}
	return []trace.Mechanism{trace.MechanismFentry, trace.MechanismKprobe, trace.MechanismTracepoint}
}

func (k *Kernel) hookCalls(wanted trace.Mechanism) (used trace.Mechanism, err error) {
	for _, used = range ladder(wanted) {
		if used == trace.MechanismTracepoint {
			err = sideBySide([]func() error{
				func() error { return k.hookTracepoint(bpfProgSysExit) },
				func() error { return k.hookTracepoint(bpfProgSysEnter) },
			})
		} else {
			var links []link.Link
			links, err = k.hookFunctions(used, callHooks)
			k.keep(links...)
		}
		if err == nil {
			return used, k.hookUring(used)
		}
	}
	return used, fmt.Errorf("hook the memory calls by %s: %w", used, err)
}

// hookUring counts the requests for madvise. A kernel with none of these hooks has no io_uring.
func (k *Kernel) hookUring(mechanism trace.Mechanism) error {
	if mechanism != trace.MechanismTracepoint {
		if links, err := k.hookFunctions(mechanism, []hook{{functions: []string{"io_madvise_prep"}, entry: "uring"}}); err == nil {
			k.keep(links...)
			return nil
		}
	}
	for _, name := range []string{bpfProgOnUringReq, bpfProgOnUringSqe} {
		if err := k.hookTracepoint(name); !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// HookRDMA hooks the RDMA core, whose modules must be loaded, in place of any
// earlier hooks on it. Its mechanism may differ from that of the calls: fentry
// needs the modules' BTF, and kprobes do not.
func (k *Kernel) HookRDMA(wanted trace.Mechanism) (used trace.Mechanism, err error) {
	detach(k.rdma)
	k.rdma = nil
	mechanisms := []trace.Mechanism{trace.MechanismFentry, trace.MechanismKprobe} // the core has no tracepoints
	if slices.Contains(mechanisms, wanted) {
		mechanisms = []trace.Mechanism{wanted}
	}
	for _, mechanism := range mechanisms {
		if k.rdma, err = k.hookFunctions(mechanism, rdmaHooks); err == nil {
			return mechanism, nil
		}
	}
	return wanted, fmt.Errorf("hook the RDMA core: %w", err)
}
