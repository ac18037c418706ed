package warm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/internal/pretouch"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// TrialPages is how many pages of a child are warmed before any other process's.
const TrialPages = 16

// try warms a child, whose pages are half absent and half write-protected by the fork. It
// returns nil if all were cold, all are then writable, and each byte is as it was.
func (w *Warmer) try() error {
	const report = "; report this kernel and machine"
	if err := w.startHelper(); err != nil {
		return fmt.Errorf("%w; allow qtrace two more processes", err)
	}
	memory, err := unix.Mmap(-1, 0, TrialPages*int(kernel.PageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("mmap: %w; free some memory", err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // it fails where there are no huge pages
	for i := range len(memory) / 2 {
		memory[i] = byte(1 + i%251)
	}
	child, err := pretouch.Start() // it only has to wait
	if err != nil {
		return fmt.Errorf("%w; allow qtrace two more processes", err)
	}
	defer child.Close()
	v := w.visit(&process{pid: child.PID, knownAt: SinceBoot()})
	if v == nil {
		return errors.New("a child of qtrace's could not be inspected" + report)
	}
	defer v.close()

	start := uint64(uintptr(unsafe.Pointer(&memory[0])))
	pages := trace.Range{Start: start, End: start + uint64(len(memory))}
	region, ok := v.region(start)
	if _, forbidden := forbidsRegion(region); !ok || forbidden || !region.Anonymous {
		return errors.New("the mappings of a child were not read right" + report)
	}
	if slices.ContainsFunc(v.entries(pages), func(e kernel.Entry) bool { return e.State() == kernel.PageWritable }) {
		return errors.New("the page tables of a child were not read right" + report)
	}
	// Compaction may be moving a page just as it is looked at.
	for range 3 {
		if err := w.helper.Touch(pretouch.Request{Thread: child.PID, Folder: v.folder.FD, Address: start, Bytes: pages.Bytes(), Node: -1}); err != nil {
			return fmt.Errorf("%w; %s", err, remedyFor(err))
		}
		if got := v.folder.Read(start, make([]byte, len(memory))); !bytes.Equal(got, memory) {
			return errors.New("the memory of a child was not the same after process_vm_writev" + report)
		}
		if len(v.coldRuns(pages)) == 0 {
			return nil
		}
		time.Sleep(time.Millisecond)
	}
	return errors.New("this kernel's process_vm_writev does not fault pages in before it copies; use MAP_POPULATE or mlockall in the program")
}

func remedyFor(err error) string {
	switch {
	case errors.Is(err, unix.EPERM) && proc.Setting("/proc/sys/kernel/yama/ptrace_scope") == "3":
		return "kernel.yama.ptrace_scope is 3, which only a reboot lowers"
	case errors.Is(err, unix.EPERM) && !proc.HasCapability(unix.CAP_SYS_PTRACE):
		return "run as root, or grant CAP_SYS_PTRACE"
	case errors.Is(err, unix.ENOSYS):
		return "use a kernel built with CONFIG_CROSS_MEMORY_ATTACH, and no seccomp filter that hides the call"
	}
	return "allow the call in the seccomp filter or the security policy that qtrace runs under"
}
