package kernel

import (
	"runtime"

	"github.com/cilium/ebpf"
)

// loading bounds the programs that are loaded at once, since each has a copy of its code and types meanwhile.
var loading = make(chan struct{}, min(runtime.NumCPU(), 4))

// releaseContents frees the first contents of the memory that is shared, which each load would copy.
func (k *Kernel) releaseContents() {
	k.spec.Maps[k.spec.Variables[bpfVarShared].SectionName].Contents = nil
	for _, variable := range k.spec.Variables {
		variable.Value = nil
	}
}

// adapt fits the programs' code to what the kernel has.
func (k *Kernel) adapt(spec *ebpf.CollectionSpec) {
	if !takesPointerArguments() {
		makeFunctionsStatic(spec)
	}
	settleCasts(spec, k.casts)
}

// ReleasePrograms frees the code of the programs, which takes several MiB once it is parsed.
// After it only [Kernel.HookRDMA] may load any.
func (k *Kernel) ReleasePrograms() { k.spec.Programs, k.spec.Types = nil, nil }

// restorePrograms undoes [Kernel.ReleasePrograms].
func (k *Kernel) restorePrograms() error {
	if k.spec.Programs != nil {
		return nil
	}
	spec, err := loadBpf()
	if err != nil {
		return err
	}
	k.adapt(spec)
	k.spec.Programs = spec.Programs
	return nil
}
