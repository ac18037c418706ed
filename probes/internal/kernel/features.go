package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"
)

// feature is something that the programs cannot do without. Its test returns
// [ebpf.ErrNotSupported] if the kernel lacks it.
type feature struct {
	name string
	test func() error
}

var neededFeatures = []feature{
	{"BPF programs of a million instructions (Linux 5.2)", features.HaveLargeInstructions},
	{"loops in BPF programs (5.3)", features.HaveBoundedLoops},
	{"BPF memory that can be mapped (5.5)", func() error { return features.HaveMapFlag(features.BPF_F_MMAPABLE) }},
	{"the BPF ring buffer (5.8)", func() error { return features.HaveMapType(ebpf.RingBuf) }},
	{"BPF_PROG_RUN for raw tracepoints (5.10)", runsTracepointPrograms},
}

// blameOldKernel replaces an error with the features that the kernel lacks, if it lacks any.
func blameOldKernel(err error, needed []feature) error {
	// Without privileges every test would fail.
	if errors.Is(err, fs.ErrPermission) && !errors.As(err, new(*ebpf.VerifierError)) {
		return err
	}
	var missing []string
	for _, f := range needed {
		if errors.Is(f.test(), ebpf.ErrNotSupported) {
			missing = append(missing, f.name)
		}
	}
	if len(missing) == 0 {
		return err
	}
	return fmt.Errorf("this kernel is too old: it lacks %s; use Linux 5.10 or later", strings.Join(missing, ", "))
}

func loadTrial(instructions ...asm.Instruction) (*ebpf.Program, error) {
	return ebpf.NewProgramWithOptions(
		&ebpf.ProgramSpec{Type: ebpf.RawTracepoint, License: "Dual MIT/GPL", Instructions: instructions},
		ebpf.ProgramOptions{LogDisabled: true})
}

// tracesIntoGrowingMaps reports whether a perf event's program may use a map that is not preallocated, as from Linux 6.1.
func tracesIntoGrowingMaps() bool {
	m, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 4, ValueSize: 4, MaxEntries: 1, Flags: unix.BPF_F_NO_PREALLOC})
	if err != nil {
		return false
	}
	program, err := ebpf.NewProgramWithOptions(&ebpf.ProgramSpec{
		Type: ebpf.PerfEvent, License: "Dual MIT/GPL",
		Instructions: asm.Instructions{asm.LoadMapPtr(asm.R1, m.FD()), asm.Mov.Imm(asm.R0, 0), asm.Return()},
	}, ebpf.ProgramOptions{LogDisabled: true})
	_, _ = program.Close(), m.Close() // closing a descriptor frees it, whatever the result
	return err == nil
}

func runsTracepointPrograms() error {
	program, err := loadTrial(asm.Mov.Imm(asm.R0, 0), asm.Return())
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	_, err = program.Run(&ebpf.RunOptions{Context: []uint64{0}})
	return err
}

// takesPointerArguments reports whether a global function may, as from Linux 5.12.
var takesPointerArguments = sync.OnceValue(func() bool {
	number := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	function := func(name string, first asm.Instruction, parameters ...btf.FuncParam) asm.Instruction {
		prototype := &btf.FuncProto{Return: number, Params: parameters}
		return btf.WithFuncMetadata(first.WithSymbol(name), &btf.Func{Name: name, Type: prototype, Linkage: btf.GlobalFunc})
	}
	program, err := loadTrial(
		function("caller", asm.Mov.Imm(asm.R1, 0)), asm.Call.Label("callee"), asm.Return(),
		function("callee", asm.Mov.Imm(asm.R0, 0), btf.FuncParam{Name: "pointer", Type: &btf.Pointer{Target: number}}), asm.Return())
	if err == nil {
		_ = program.Close() // closing a descriptor frees it, whatever the result
	}
	return err == nil
})

// makeFunctionsStatic has the functions that take a pointer verified as part of each
// caller. That is slower, so it is only for a kernel that would refuse them otherwise.
func makeFunctionsStatic(spec *ebpf.CollectionSpec) {
	isPointer := func(p btf.FuncParam) bool {
		_, ok := btf.As[*btf.Pointer](p.Type)
		return ok
	}
	for _, program := range spec.Programs {
		// The first function is the program, and its pointer the context.
		for i := 1; i < len(program.Instructions); i++ {
			function := btf.FuncMetadata(&program.Instructions[i])
			if function != nil && slices.ContainsFunc(function.Type.(*btf.FuncProto).Params, isPointer) {
				function.Linkage = btf.StaticFunc
			}
		}
	}
}
