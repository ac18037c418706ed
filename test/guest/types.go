package guest

// ModuleTypes returns, by the name of its module, a file with the types of each RDMA module
// that a guest loads. It is for qtrace's --btf, and is empty if the modules have BTF of their own.
func (k *Kernel) ModuleTypes() (map[string]string, error) {
	if k.Series != Linux510 {
		return nil, nil
	}
	standin, err := k.Standin()
	if err != nil {
		return nil, err
	}
	files := map[string]string{"standin": standin}
	for module, source := range map[string]string{"ib_uverbs": "core/uverbs_main.c", "rdma_rxe": "sw/rxe/rxe_verbs.c"} {
		if files[module], err = k.TypesFromSource(rdmaSource + "/" + source); err != nil {
			return nil, err
		}
	}
	return files, nil
}
