package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/cilium/ebpf"
)

// Errors of the commands on a task.
var (
	ErrGone   = errors.New("no such process")
	ErrTraced = errors.New("traced already, or one too many")
)

// Task is a descriptor of a thread's folder in /proc.
type Task int

// TaskFacts is what [Kernel.Inspect] finds.
type TaskFacts = bpfTaskFacts

// run has bpf/hooks/commands.h carry out a command.
func (k *Kernel) run(command bpfCommand, first, second, third uint64) (bpfOutcome, error) {
	result, err := k.commands.Run(&ebpf.RunOptions{Context: []uint64{uint64(command), first, second, third}})
	if err != nil {
		return OutcomeNo, fmt.Errorf("run a BPF program: %w", err)
	}
	return bpfOutcome(result), nil
}

// command is run without its error. Open has shown that running works, so only a
// lack of memory can fail it, and that gives [OutcomeNo].
func (k *Kernel) command(command bpfCommand, first, second, third uint64) bpfOutcome {
	outcome, _ := k.run(command, first, second, third)
	return outcome
}

// peek reads up to 4096 bytes of kernel memory, or returns nil. The next command overwrites them.
func (k *Kernel) peek(address, bytes uint64) []byte {
	if k.command(CommandPeek, address, bytes, 0) != OutcomeDone {
		return nil
	}
	return k.shared.Page[:bytes]
}

// peekNumber reads up to 8 bytes of kernel memory, or returns 0.
func (k *Kernel) peekNumber(address, bytes uint64) uint64 {
	var word [8]byte
	copy(word[:], k.peek(address, bytes))
	return binary.LittleEndian.Uint64(word[:])
}

// TraceChild calls fork, and has the process that it creates traced from its start.
// The caller must be locked to its thread.
func (k *Kernel) TraceChild(fork func()) {
	k.command(CommandSpawn, 1, 0, 0)
	defer k.command(CommandSpawn, 0, 0, 0)
	fork()
}

// Inspect returns [ErrGone] for a thread that is exiting, or has no memory of its own.
func (k *Kernel) Inspect(task Task) (TaskFacts, error) {
	for {
		outcome, err := k.run(CommandInspect, uint64(task), 0, 0)
		switch {
		case err != nil:
			return TaskFacts{}, err
		case outcome == OutcomeGone:
			return TaskFacts{}, ErrGone
		case outcome != OutcomeAgain:
			return k.shared.Task, nil
		}
	}
}

// Adopt starts the hooks on a task's process, and on the children that it has from now on.
func (k *Kernel) Adopt(task Task) error {
	outcome, err := k.run(CommandAdopt, uint64(task), 0, 0)
	switch {
	case err != nil:
		return err
	case outcome == OutcomeGone:
		return ErrGone
	case outcome == OutcomeNo:
		return ErrTraced
	}
	return nil
}

// SendTally has the faults and calls that went past the rate budget sent as a [Tally]
// and an [AdviceTally]. It reports whether the task's process is still traced.
func (k *Kernel) SendTally(task Task) bool {
	return k.command(CommandFlush, uint64(task), 0, 0) != OutcomeGone
}

// SendPending is SendTally, after the thread's fault that has not ended. It is
// only for a thread whose fault events are off.
func (k *Kernel) SendPending(task Task) { k.command(CommandFlush, uint64(task), 1, 0) }

// MarkBuffer has every fault in a range of a task's memory reported with its stack.
func (k *Kernel) MarkBuffer(task Task, address, bytes uint64) {
	k.command(CommandMarkData, uint64(task), address, bytes)
}

// MarkProvider does the same for the faults of the code around an address.
func (k *Kernel) MarkProvider(task Task, address uint64) {
	k.command(CommandMarkCode, uint64(task), address, 0)
}

// ShareMarks gives a task's process the marks, now and later, of another with the same address space.
func (k *Kernel) ShareMarks(task, other Task) {
	k.command(CommandShareMarks, uint64(task), uint64(other), 0)
}

// UverbsFile is an open RDMA device.
type UverbsFile struct {
	Address uint64 // of the struct ib_uverbs_file
	Special uint32 // the device node's number, as the kernel encodes it
}

// UverbsFiles yields the devices that a task has open, once for each descriptor.
func (k *Kernel) UverbsFiles(task Task) iter.Seq[UverbsFile] {
	return func(yield func(UverbsFile) bool) {
		for fd := uint64(0); ; {
			outcome := k.command(CommandNextUverbs, uint64(task), fd, 0)
			if outcome != OutcomeDone && outcome != OutcomeAgain {
				return
			}
			fd = k.shared.Word
			if outcome == OutcomeDone && !yield(UverbsFile{k.shared.Object.File, k.shared.Object.Special}) {
				return
			}
		}
	}
}
