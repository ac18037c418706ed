package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// A floor is an observer that has qtrace's hooks, with programs that do only what no tracer could leave out.
// They look nothing up, and read no stack or page table.
type floor string

const (
	floorBeginning floor = "beginning" // an empty program as a fault begins, as with --latency=false
	floorEmpty     floor = "empty"     // empty programs on every hook
	floorTimed     floor = "timed"     // each reads the clock
	floorRecorded  floor = "recorded"  // and each end puts the time in a record, which nothing reads
)

// floorCommand, as the first argument, has this program run the rest of them under a floor.
const floorCommand = "under-floor"

// ringOfFloor holds the records of any one run.
const ringOfFloor = 64 << 20

func (b *bench) underFloor(f floor) observer {
	return observer{prefix: []string{b.self, floorCommand, string(f)}}
}

// hooks holds what a floor has attached.
type hooks struct {
	floor  floor
	ring   *ebpf.Map
	links  []link.Link
	events []int
}

// attachFloor puts the programs on the system calls of the host.
func attachFloor(f floor) (h *hooks, err error) {
	h = &hooks{floor: f}
	if h.ring, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: ringOfFloor}); err != nil {
		return nil, err
	}
	for name, end := range map[string]bool{"sys_enter": false, "sys_exit": true} {
		program, err := h.load(ebpf.RawTracepoint, end)
		if err != nil {
			return nil, errors.Join(err, h.close())
		}
		l, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: program})
		if err = errors.Join(err, program.Close()); err != nil {
			return nil, errors.Join(err, h.close())
		}
		h.links = append(h.links, l)
	}
	return h, nil
}

func (h *hooks) load(kind ebpf.ProgramType, end bool) (*ebpf.Program, error) {
	const recordBytes = 64
	var code asm.Instructions
	if h.floor == floorTimed || h.floor == floorRecorded {
		code = append(code, asm.FnKtimeGetNs.Call(), asm.Mov.Reg(asm.R6, asm.R0))
	}
	if h.floor == floorRecorded && end {
		code = append(code,
			asm.LoadMapPtr(asm.R1, h.ring.FD()), asm.Mov.Imm(asm.R2, recordBytes), asm.Mov.Imm(asm.R3, 0), asm.FnRingbufReserve.Call(),
			asm.JEq.Imm(asm.R0, 0, "done"), asm.StoreMem(asm.R0, 0, asm.R6, asm.DWord),
			asm.Mov.Reg(asm.R1, asm.R0), asm.Mov.Imm(asm.R2, unix.BPF_RB_NO_WAKEUP), asm.FnRingbufSubmit.Call())
	}
	code = append(code, asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return())
	return ebpf.NewProgram(&ebpf.ProgramSpec{Type: kind, License: "Dual MIT/GPL", Instructions: code})
}

// cover gives a thread the perf events that qtrace would.
func (h *hooks) cover(tid int, flags uint64) error {
	configs := []uint64{unix.PERF_COUNT_SW_PAGE_FAULTS, unix.PERF_COUNT_SW_PAGE_FAULTS_MIN, unix.PERF_COUNT_SW_PAGE_FAULTS_MAJ, unix.PERF_COUNT_SW_CONTEXT_SWITCHES}
	if h.floor == floorBeginning {
		configs = configs[:1]
	}
	for _, config := range configs {
		attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: config, Sample: 1, Sample_type: unix.PERF_SAMPLE_ADDR, Bits: unix.PerfBitInherit | flags}
		attr.Size = uint32(unsafe.Sizeof(attr))
		program, err := h.load(ebpf.PerfEvent, config == unix.PERF_COUNT_SW_PAGE_FAULTS_MIN)
		if err != nil {
			return err
		}
		fd, err := unix.PerfEventOpen(&attr, tid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if err == nil {
			h.events = append(h.events, fd)
			err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, program.FD())
		}
		if err = errors.Join(err, program.Close()); err != nil {
			return fmt.Errorf("open a perf event: %w", err)
		}
	}
	return nil
}

// coverProcess does that for each thread of one that starts no more.
func (h *hooks) coverProcess(pid int) error {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name()) // the folder has only numbers
		err = errors.Join(err, h.cover(tid, 0))
	}
	return err
}

func (h *hooks) close() error {
	err := h.ring.Close()
	for _, l := range h.links {
		err = errors.Join(err, l.Close())
	}
	for _, fd := range h.events {
		err = errors.Join(err, unix.Close(fd))
	}
	return err
}

func runUnderFloor(f floor, command []string) (err error) {
	h, err := attachFloor(f)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.close()) }()
	// The command inherits the events of the thread that starts it.
	runtime.LockOSThread()
	if err := h.cover(0, unix.PerfBitDisabled|unix.PerfBitEnableOnExec); err != nil {
		return err
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
