package kernel

// ReleasePrograms frees the code of the programs, which takes several MiB once it is parsed.
// After it only [Kernel.HookRDMA] may load any.
func (k *Kernel) ReleasePrograms() {
	k.spec.Programs, k.spec.Types = nil, nil
	k.spec.Maps[k.spec.Variables[bpfVarShared].SectionName].Contents = nil
	for _, variable := range k.spec.Variables {
		variable.Value = nil
	}
}

// restorePrograms undoes [Kernel.ReleasePrograms].
func (k *Kernel) restorePrograms() error {
	if k.spec.Programs != nil {
		return nil
	}
	spec, err := loadBpf()
	if err != nil {
		return err
	}
	if !takesPointerArguments() {
		makeFunctionsStatic(spec)
	}
	k.spec.Programs = spec.Programs
	return nil
}
