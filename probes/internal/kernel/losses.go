package kernel

import (
	"sync/atomic"

	"github.com/cilium/ebpf"
)

// Losses count what the programs saw and could not pass on, since they were loaded.
type Losses struct {
	Faults   uint64 // for which the ring had no room
	Records  uint64 // of other types, likewise
	NoRoom   uint64 // times that a process or thread did not fit in its map
	Unpaired uint64 // calls of which a kprobe saw only the entry or the return
	Uring    uint64 // requests for madvise through io_uring
}

// Losses reads the counters, which needs no system call.
func (k *Kernel) Losses() Losses {
	losses := Losses{
		Faults:  atomic.LoadUint64(&k.shared.LostFaults),
		Records: atomic.LoadUint64(&k.shared.LostRecords),
		NoRoom:  atomic.LoadUint64(&k.shared.NoRoom),
		Uring:   atomic.LoadUint64(&k.shared.UringAdvice),
	}
	// The other mechanisms miss nothing. With them, it is a call that seccomp or a debugger refused.
	if k.kprobes.Load() {
		losses.Unpaired = atomic.LoadUint64(&k.shared.Unpaired)
	}
	return losses
}

// TakeAdviceTallies reports whether any process has tallied a madvise since it was last called.
func (k *Kernel) TakeAdviceTallies() bool {
	return atomic.SwapUint32(&k.shared.HasAdviceTallies, 0) != 0
}

// Seen counts the faults for which a program has run.
func (k *Kernel) Seen() (faults uint64) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil || cpus > len(k.shared.Cpus) {
		cpus = len(k.shared.Cpus)
	}
	for i := range cpus {
		faults += atomic.LoadUint64(&k.shared.Cpus[i].Runs)
	}
	return faults
}

// Skipped counts the events, of any process, for which the kernel did not run a hook.
type Skipped struct {
	Preempted uint64 // threads on that CPU were preempted inside it, and inside its spares
	Kprobes   uint64 // some BPF program or map call was active on that CPU
}

// Skipped also counts an event whose thread is still on its way to a spare, so a later count may be lower.
func (k *Kernel) Skipped() (skipped Skipped) {
	for _, hook := range k.hooks {
		if hook.first.Type() == ebpf.Kprobe {
			skipped.Kprobes += hook.missed()
		} else {
			skipped.Preempted += hook.missed()
		}
	}
	return skipped
}

// HasSpares reports whether the hooks have spares, as they do unless the kernel was known not to preempt itself.
func (k *Kernel) HasSpares() bool { return k.spares != nil }

// Limits returns how many processes and threads can be traced at once.
func (k *Kernel) Limits() (processes, threads uint32) {
	return k.spec.Maps[bpfMapProcesses].MaxEntries, k.spec.Maps[bpfMapThreads].MaxEntries
}
