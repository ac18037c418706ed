package kernel

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// castFunction lets a program read any address without a helper; see bpf/kernel.h.
const castFunction = "bpf_rdonly_cast"

// allowsCasts reports whether the kernel has that function, as from Linux 6.2, and the compiler that a call of it needs.
func (k *Kernel) allowsCasts() bool {
	// If the kernel itself lacks it, a load would search the BTF of every module.
	var function *btf.Func
	if types, err := k.Types.Kernel(); err != nil || types.TypeByName(castFunction, &function) != nil {
		return false
	}
	_, err := k.load(bpfProgTryCast)
	return err == nil
}

// settleCasts makes HAS_CASTS a constant. If it is false the calls go too, since a kernel looks them up even in dead code.
func settleCasts(spec *ebpf.CollectionSpec, allowed bool) {
	var constant int64
	if allowed {
		constant = 1
	}
	for _, program := range spec.Programs {
		for i := range program.Instructions {
			old, plain := &program.Instructions[i], asm.Mov.Imm(asm.R0, 0)
			if old.Reference() != castFunction || old.IsKfuncCall() && allowed {
				continue
			}
			if !old.IsKfuncCall() {
				plain = asm.LoadImm(old.Dst, constant, asm.DWord)
			}
			if old.Symbol() != "" {
				plain = btf.WithFuncMetadata(plain.WithSymbol(old.Symbol()), btf.FuncMetadata(old))
			}
			*old = plain.WithSource(old.Source())
		}
	}
}
