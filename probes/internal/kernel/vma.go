package kernel

import (
	"encoding/binary"

	"github.com/cilium/ebpf/btf"
)

// VMA is what the kernel knows of a mapping beyond what /proc/PID/maps shows.
type VMA struct {
	DontFork bool
	HugePage uint64 // bytes, on hugetlbfs
}

// VMAs finds the mappings of one address space in the kernel's own tree. Unlike
// /proc/PID/smaps it takes no lock and walks no page table, so the process feels nothing.
type VMAs struct {
	kernel *Kernel
	mm     uint64
	nodes  map[uint64]*[mapleNodeBytes]byte

	root, start, end, flags    uint64
	file, inode, super, blocks uint64
	// These are by enum maple_type: a leaf, an inner node, and an inner node that knows its gaps.
	pivots, slots [4]uint64
}

// The encoding of a node, from lib/maple_tree.c.
const (
	mapleNodeBytes = 256
	mapleTypeShift = 3
	mapleLeaf      = 1
)

// VMAs returns nil on a kernel whose mappings are in no maple tree, as before Linux 6.1.
func (k *Kernel) VMAs(mm uint64) *VMAs {
	known := true
	offset := func(name, member string) uint64 {
		at, ok := k.offsetOf(name, member)
		known = known && ok
		return at
	}
	pivots, slots := offset("maple_range_64", "pivot"), offset("maple_range_64", "slot")
	v := &VMAs{
		kernel: k, mm: mm, nodes: map[uint64]*[mapleNodeBytes]byte{},
		root:  offset("mm_struct", "mm_mt") + offset("maple_tree", "ma_root"),
		start: offset("vm_area_struct", "vm_start"), end: offset("vm_area_struct", "vm_end"), flags: offset("vm_area_struct", "vm_flags"),
		file: offset("vm_area_struct", "vm_file"), inode: offset("file", "f_inode"),
		super: offset("inode", "i_sb"), blocks: offset("super_block", "s_blocksize"),
		pivots: [4]uint64{0, pivots, pivots, offset("maple_arange_64", "pivot")},
		slots:  [4]uint64{0, slots, slots, offset("maple_arange_64", "slot")},
	}
	if !known || 2*v.slots[1] > mapleNodeBytes || 2*v.slots[3] > mapleNodeBytes {
		return nil
	}
	return v
}

// At reports false if nothing is mapped at the address, or the tree would not hold still.
func (v *VMAs) At(address uint64) (VMA, bool) {
	const tries, dontCopy, hugetlb = 3, 0x20000, 0x400000 // VM_DONTCOPY and VM_HUGETLB
	word := func(pointer, offset uint64) uint64 { return v.kernel.peekNumber(pointer+offset, 8) }
	for range tries {
		vma := v.lookUp(address)
		fields := v.kernel.peek(vma, max(v.start, v.end, v.flags, v.file)+8)
		field := func(offset uint64) uint64 { return binary.LittleEndian.Uint64(fields[offset:]) }
		if fields == nil || address < field(v.start) || address >= field(v.end) {
			clear(v.nodes)
			continue
		}
		found := VMA{DontFork: field(v.flags)&dontCopy != 0}
		if field(v.flags)&hugetlb != 0 {
			found.HugePage = word(word(word(field(v.file), v.inode), v.super), v.blocks)
		}
		return found, true
	}
	return VMA{}, false
}

// lookUp is mtree_load. Each pivot is the last address of its slot.
func (v *VMAs) lookUp(address uint64) uint64 {
	const mostHeight = 31
	entry := v.kernel.peekNumber(v.mm+v.root, 8)
	for range mostHeight {
		kind, node := entry>>mapleTypeShift&0xf, v.node(entry&^(mapleNodeBytes-1))
		if kind < mapleLeaf || kind >= uint64(len(v.slots)) {
			break
		}
		at := v.pivots[kind]
		for ; at < v.slots[kind]; at += 8 {
			if pivot := binary.LittleEndian.Uint64(node[at:]); pivot >= address || pivot == 0 && at > v.pivots[kind] {
				break
			}
		}
		if entry = binary.LittleEndian.Uint64(node[v.slots[kind]+at-v.pivots[kind]:]); kind == mapleLeaf {
			return entry
		}
	}
	return 0
}

func (v *VMAs) node(pointer uint64) *[mapleNodeBytes]byte {
	if v.nodes[pointer] == nil {
		v.nodes[pointer] = new([mapleNodeBytes]byte)
		copy(v.nodes[pointer][:], v.kernel.peek(pointer, mapleNodeBytes))
	}
	return v.nodes[pointer]
}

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
