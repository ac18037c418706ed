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

// Skipped counts the runs of hooks that the kernel left out because a program
// was already running on that CPU. They may have been for any process.
func (k *Kernel) Skipped() (runs uint64) {
	for _, program := range k.programs {
		if stats, err := program.Stats(); err == nil && program.Type() != ebpf.PerfEvent {
			runs += stats.RecursionMisses
		}
	}
	return runs
}

// Limits returns how many processes and threads can be traced at once.
func (k *Kernel) Limits() (processes, threads uint32) {
	return k.spec.Maps[bpfMapProcesses].MaxEntries, k.spec.Maps[bpfMapThreads].MaxEntries
}
