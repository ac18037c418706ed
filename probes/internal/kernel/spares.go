package kernel

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// An fentry program can be preempted, and in Linux 7.3 so can one on a raw tracepoint. Until
// that thread runs again, the kernel skips the program for every other thread on the CPU. It
// does so for each loaded program by itself. So a hook has spare copies of its program, which run
// after it, and the first copy that is not skipped does the work.
//
// Each copy leaves its number in a byte of the thread's. A spare that finds the number of an
// earlier copy there returns at once. Otherwise it counts a rescue, and goes on. So no event is
// handled twice, and those that are lost are the skipped runs of the first copy less the rescues.
// This needs that no other hook can run in that thread between two copies, as one in an
// interrupt or in the scheduler could.

// How many copies a hook has. Each copy on each function is verified by itself, which is most of
// the time that a trace takes to start. So a function that is seldom called has no spare.
const (
	functionCopies   = 2
	tracepointCopies = 3
	maxCopies        = 4
)

// seldomCalled are the ends of such functions' names.
var seldomCalled = []string{
	"_mremap", "_process_madvise", "_mlock", "_mlock2", "_mlockall", "_shmat", "_shmdt",
	"io_madvise_prep", "_resize_cq", "_rereg_mr", "_modify_srq",
}

// copiesOn takes "" for a tracepoint.
func copiesOn(function string) int {
	switch {
	case function == "":
		return tracepointCopies
	case slices.ContainsFunc(seldomCalled, func(end string) bool { return strings.HasSuffix(function, end) }):
		return 1
	}
	return functionCopies
}

// The layout of the spares' memory: a count of rescues for each hook, and a byte for each thread
// id below PID_MAX_LIMIT. The low bits of an id choose the cache line, so that threads seldom share one.
const (
	maxHooks    = 512
	marksAt     = 8 * maxHooks
	markLineLog = 6
	markRowsLog = 16
	sparesBytes = marksAt + 1<<(markRowsLog+markLineLog)
)

// spares is the memory that the copies of all hooks share.
type spares struct {
	memory *ebpf.Map
	mapped []byte // its counts of rescues

	mu    sync.Mutex
	slots map[string]int // by hook, since the RDMA hooks are attached anew when their modules are
}

func newSpares() (*spares, error) {
	defer liftMemlock()()
	memory, err := ebpf.NewMap(&ebpf.MapSpec{Name: "spares", Type: ebpf.Array, KeySize: 4, ValueSize: sparesBytes, MaxEntries: 1, Flags: unix.BPF_F_MMAPABLE})
	if err != nil {
		return nil, fmt.Errorf("create a BPF map: %w", err)
	}
	mapped, err := unix.Mmap(memory.FD(), 0, marksAt, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("map BPF memory: %w", err), memory.Close())
	}
	return &spares{memory: memory, mapped: mapped, slots: map[string]int{}}, nil
}

func (s *spares) close() {
	_ = unix.Munmap(s.mapped) // it is a whole mapping
	_ = s.memory.Close()      // closing a descriptor frees it, whatever the result
}

func (s *spares) slotOf(hook string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.slots[hook]; !ok {
		s.slots[hook] = len(s.slots)
	}
	return s.slots[hook]
}

func (s *spares) rescues(slot int) uint64 {
	return atomic.LoadUint64(As[uint64](s.mapped[8*slot:]))
}

// copyOf returns a program's code behind the test for whether this copy is to run it.
func (s *spares) copyOf(code asm.Instructions, slot, number int) asm.Instructions {
	// A thread's byte is 0 at first. Hooks may share numbers: at worst a spare stays out, and the loss is counted.
	first := int32(slot%(256/maxCopies-1)+1) * maxCopies
	test := asm.Instructions{
		asm.Mov.Reg(asm.R6, asm.R1),
		asm.FnGetCurrentPidTgid.Call(),
		asm.Mov.Reg(asm.R2, asm.R0),
		asm.And.Imm(asm.R0, 1<<markRowsLog-1),
		asm.LSh.Imm(asm.R0, markLineLog),
		asm.RSh.Imm(asm.R2, markRowsLog),
		asm.And.Imm(asm.R2, 1<<markLineLog-1),
		asm.LoadMapValue(asm.R1, s.memory.FD(), marksAt),
		asm.Add.Reg(asm.R1, asm.R0),
		asm.Add.Reg(asm.R1, asm.R2),
		asm.LoadMem(asm.R2, asm.R1, 0, asm.Byte),
		asm.StoreImm(asm.R1, 0, int64(first)+int64(number), asm.Byte),
	}
	if number > 0 {
		test = append(test,
			asm.Sub.Imm(asm.R2, first),
			asm.JGE.Imm(asm.R2, int32(number), "rescue"),
			asm.Mov.Imm(asm.R0, 0),
			asm.Return(),
			asm.LoadMapValue(asm.R1, s.memory.FD(), uint32(8*slot)).WithSymbol("rescue"),
			asm.Mov.Imm(asm.R2, 1),
			asm.StoreXAdd(asm.R1, asm.R2, asm.DWord))
	}
	test = append(test, asm.Mov.Reg(asm.R1, asm.R6))

	// The function's name and type belong on its first instruction.
	start := code[0]
	test[0] = test[0].WithSymbol(start.Symbol())
	if function := btf.FuncMetadata(&start); function != nil {
		test[0] = btf.WithFuncMetadata(test[0], function).WithSource(start.Source())
	}
	return slices.Concat(test, asm.Instructions{btf.WithFuncMetadata(start.WithSymbol(""), nil)}, code[1:])
}
