package kernel

import "github.com/cilium/ebpf/btf"

// offsetOf finds a member of one of the kernel's structs.
func (k *Kernel) offsetOf(name, member string) (uint64, bool) {
	types, err := k.Types.Kernel()
	var s *btf.Struct
	if err != nil || types.TypeByName(name, &s) != nil {
		return 0, false
	}
	return offsetAmong(s.Members, member)
}

func offsetAmong(members []btf.Member, name string) (uint64, bool) {
	for _, m := range members {
		var inner []btf.Member
		switch t := m.Type.(type) {
		case *btf.Struct:
			inner = t.Members
		case *btf.Union:
			inner = t.Members
		}
		if m.Name == name {
			return uint64(m.Offset.Bytes()), true
		}
		if m.Name != "" {
			continue
		}
		if offset, ok := offsetAmong(inner, name); ok {
			return uint64(m.Offset.Bytes()) + offset, true
		}
	}
	return 0, false
}
