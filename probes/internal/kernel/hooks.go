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
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"

	"qtrace/trace"
)

// hook is a kernel function and the programs for its entry and its return,
// without the suffix of a mechanism.
type hook struct {
	functions   []string // the first that exists
	entry, exit string
	optional    bool // some configurations leave the function out
}

func syscallHook(name, exit string, optional bool) hook {
	prefix := map[string]string{"amd64": "__x64_sys_", "arm64": "__arm64_sys_"}[runtime.GOARCH]
	return hook{[]string{prefix + name}, "call", exit, optional}
}

var callHooks = []hook{
	syscallHook("mmap", "mmap", false),
	syscallHook("munmap", "", false),
	syscallHook("mremap", "call", false),
	syscallHook("brk", "call", false),
	syscallHook("madvise", "call", false),
	syscallHook("process_madvise", "call", true),
	syscallHook("mlock", "call", false),
	syscallHook("mlock2", "call", false),
	syscallHook("mlockall", "call", false),
	syscallHook("shmat", "call", true),
	syscallHook("shmdt", "call", true),
	syscallHook("msync", "", false),
	{functions: []string{"kernel_clone"}, entry: "call"},
}

var rdmaHooks = []hook{
	{functions: []string{"alloc_commit_idr_uobject"}, entry: "commit"},
	{functions: []string{"destroy_hw_idr_uobject"}, entry: "destroy", exit: "destroyed"},
	{functions: []string{"ib_uverbs_resize_cq"}, entry: "resize", exit: "changed"},
	{functions: []string{"ib_uverbs_rereg_mr"}, entry: "resize", exit: "changed"},
	{functions: []string{"ib_uverbs_modify_srq"}, entry: "modify_srq", exit: "changed"},
	{functions: []string{"__ib_umem_get_va", "ib_umem_get"}, entry: "pin", exit: "pinned"},
	{functions: []string{"ib_umem_release"}, entry: "unpin"},
	{functions: []string{"ib_uverbs_mmap"}, entry: "map", exit: "mapped"},
}

var errNoFunction = errors.New("no such function")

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
			return used, nil
		}
	}
	return used, fmt.Errorf("hook the memory calls by %s: %w", used, err)
}

// HookRDMA hooks the RDMA core, whose modules must be loaded, in place of any
// earlier hooks on it. Its mechanism may differ from that of the calls: fentry
// needs the modules' BTF, and kprobes do not.
func (k *Kernel) HookRDMA(wanted trace.Mechanism) (used trace.Mechanism, err error) {
	detach(k.rdma)
	k.rdma = nil
	err = errors.New("it needs fentry or kprobes")
	for _, mechanism := range ladder(wanted) {
		if mechanism == trace.MechanismTracepoint {
			break
		}
		if k.rdma, err = k.hookFunctions(mechanism, rdmaHooks); err == nil {
			return mechanism, nil
		}
	}
	return wanted, fmt.Errorf("hook the RDMA core: %w", err)
}

// hookFunctions attaches all of the hooks or none.
func (k *Kernel) hookFunctions(mechanism trace.Mechanism, hooks []hook) ([]link.Link, error) {
	attach := k.attachFentry
	if mechanism == trace.MechanismKprobe {
		// Without this the library would create probes in tracefs, which outlive a SIGKILL.
		if _, err := os.Stat("/sys/bus/event_source/devices/kprobe"); err != nil {
			return nil, errors.New("this kernel has no kprobes")
		}
		attach = k.kprobeAttacher()
	}
	links := make([][]link.Link, len(hooks))
	jobs := make([]func() error, len(hooks))
	for i, h := range hooks {
		jobs[i] = func() (err error) { links[i], err = h.attach(attach); return err }
	}
	// One hook shows whether the kernel grants the mechanism at all.
	err := jobs[0]()
	if err == nil {
		err = sideBySide(jobs[1:])
	}
	if err != nil {
		detach(slices.Concat(links...))
		return nil, err
	}
	k.kprobes = k.kprobes || mechanism == trace.MechanismKprobe
	return slices.Concat(links...), nil
}

// attacher puts a program on a function's entry or its return.
type attacher func(function, program string, onReturn bool) (link.Link, error)

// attach hooks the return first, so that no call is seen to begin and not to end.
func (h hook) attach(attach attacher) (links []link.Link, err error) {
	for _, function := range h.functions {
		for i, program := range []string{h.exit, h.entry} {
			if program == "" {
				continue
			}
			var attached link.Link
			if attached, err = attach(function, program, i == 0); err != nil {
				err = fmt.Errorf("%s: %w", function, err)
				break
			}
			links = append(links, attached)
		}
		if !errors.Is(err, errNoFunction) {
			return links, err
		}
	}
	if h.optional {
		return links, nil
	}
	return links, err
}

func (k *Kernel) attachFentry(function, program string, onReturn bool) (link.Link, error) {
	if !k.describes(function) {
		return nil, fmt.Errorf("%w in BTF", errNoFunction)
	}
	suffix := "_fentry"
	if onReturn {
		suffix = "_fexit"
	}
	loaded, err := k.load(program+suffix, function)
	if err != nil {
		return nil, err
	}
	return link.AttachTracing(link.TracingOptions{Program: loaded})
}

// describes reports whether the kernel or the RDMA core has BTF for a function.
func (k *Kernel) describes(function string) bool {
	has := func(types *btf.Spec, err error) bool {
		var found *btf.Func
		return err == nil && types.TypeByName(function, &found) == nil
	}
	return has(k.Types.Kernel()) ||
		slices.ContainsFunc([]string{"ib_uverbs", "ib_uverbs_support", "ib_core"}, func(name string) bool { return has(k.Types.Module(name)) })
}

// kprobeAttacher loads each program once, however many functions it goes on.
func (k *Kernel) kprobeAttacher() attacher {
	var mu sync.Mutex
	programs := map[string]*ebpf.Program{}
	return func(function, program string, onReturn bool) (attached link.Link, err error) {
		name, attach := program+"_kprobe", link.Kprobe
		if onReturn {
			name, attach = program+"_kretprobe", link.Kretprobe
		}
		mu.Lock()
		defer mu.Unlock()
		if programs[name] == nil {
			if programs[name], err = k.load(name, ""); err != nil {
				return nil, err
			}
		}
		if attached, err = attach(function, programs[name], nil); errors.Is(err, os.ErrNotExist) {
			err = errNoFunction
		}
		return attached, err
	}
}
