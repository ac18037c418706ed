package kernel

import (
	"encoding/binary"
	"math"
	"time"

	"qtrace/trace"
)

// VMA is what the kernel knows of a mapping beyond what /proc/PID/maps shows.
type VMA struct {
	trace.Range
	DontFork   bool
	WipeOnFork bool
	HugePage   uint64 // bytes, on hugetlbfs
	hole       bool
}

// VMAs finds the mappings of one address space in the kernel's own tree. Unlike
// /proc/PID/smaps it takes no lock and walks no page table, so it does not delay the process.
type VMAs struct {
	kernel *Kernel
	mm     uint64
	nodes  map[uint64]*[mapleNodeBytes]byte

	root, lock, start, end, owner, flags uint64
	file, inode, super, blocks           uint64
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
		lock:  offset("mm_struct", "mmap_lock") + offset("rw_semaphore", "count"),
		start: offset("vm_area_struct", "vm_start"), end: offset("vm_area_struct", "vm_end"),
		owner: offset("vm_area_struct", "vm_mm"), flags: offset("vm_area_struct", "vm_flags"),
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

// Within returns what is mapped in a range that /proc/PID/maps has listed: one mapping,
// unless it has changed since. It reports false if the tree kept changing.
func (v *VMAs) Within(listed trace.Range) (pieces []VMA, ok bool) {
	if vma, ok := v.read(listed.Start); ok && vma.Range == listed && !vma.hole {
		return []VMA{vma}, true
	}
	for at := listed.Start; at < listed.End; {
		vma, ok := v.readStable(at)
		if !ok {
			return nil, false
		}
		if vma.Range = (trace.Range{Start: at, End: min(vma.End, listed.End)}); !vma.hole {
			pieces = append(pieces, vma)
		}
		at = vma.End
	}
	return pieces, true
}

// readStable accepts two readings that agree, with no writer holding the lock between them.
// Halfway through a merge, a mapping has its neighbour's range and not yet its flags.
func (v *VMAs) readStable(address uint64) (VMA, bool) {
	const tries, pause, writerLocked = 100, 100 * time.Microsecond, 1 // RWSEM_WRITER_LOCKED
	for try := range tries {
		clear(v.nodes)
		if first, ok := v.read(address); ok && v.kernel.peekNumber(v.mm+v.lock, 8)&writerLocked == 0 {
			clear(v.nodes)
			if second, ok := v.read(address); ok && second == first {
				return first, true
			}
		}
		if try >= tries/10 {
			time.Sleep(pause)
		}
	}
	return VMA{}, false
}

// read finds the mapping or the hole at an address. With no lock held it may meet freed memory, and then reports false.
func (v *VMAs) read(address uint64) (VMA, bool) {
	const dontCopy, hugetlb, wipeOnFork = 0x20000, 0x400000, 0x2000000 // VM_DONTCOPY, VM_HUGETLB and VM_WIPEONFORK
	pointer, last, ok := v.lookUp(address)
	if !ok || pointer == 0 {
		return VMA{Range: trace.Range{Start: address, End: last + 1}, hole: true}, ok
	}
	fields := v.kernel.peek(pointer, max(v.start, v.end, v.owner, v.flags, v.file)+8)
	field := func(offset uint64) uint64 { return binary.LittleEndian.Uint64(fields[offset:]) }
	if fields == nil || field(v.owner) != v.mm || address < field(v.start) || address >= field(v.end) {
		return VMA{}, false
	}
	found := VMA{Range: trace.Range{Start: field(v.start), End: field(v.end)}, DontFork: field(v.flags)&dontCopy != 0}
	found.WipeOnFork = field(v.flags)&wipeOnFork != 0
	if field(v.flags)&hugetlb != 0 {
		word := func(pointer, offset uint64) uint64 { return v.kernel.peekNumber(pointer+offset, 8) }
		found.HugePage = word(word(word(field(v.file), v.inode), v.super), v.blocks)
	}
	return found, true
}

// lookUp is mtree_load. It returns the leaf's entry and the last address of its slot, which the pivots give.
func (v *VMAs) lookUp(address uint64) (entry, last uint64, ok bool) {
	const maxHeight, tagBits = 31, mapleNodeBytes - 1
	entry, last = v.kernel.peekNumber(v.mm+v.root, 8), math.MaxUint64-1
	for range maxHeight {
		kind, node := entry>>mapleTypeShift&0xf, v.node(entry&^tagBits)
		// A node that has been replaced is its own parent, and one that could not be read has none.
		parent := binary.LittleEndian.Uint64(node[:]) &^ tagBits
		if kind < mapleLeaf || kind >= uint64(len(v.slots)) || parent == 0 || parent == entry&^tagBits {
			break
		}
		at := v.pivots[kind]
		for ; at < v.slots[kind]; at += 8 {
			pivot := binary.LittleEndian.Uint64(node[at:])
			if pivot >= address {
				last = min(last, pivot)
			}
			if pivot >= address || pivot == 0 && at > v.pivots[kind] {
				break
			}
		}
		if entry = binary.LittleEndian.Uint64(node[v.slots[kind]+at-v.pivots[kind]:]); kind == mapleLeaf {
			return entry, last, true
		}
	}
	return 0, 0, false
}

func (v *VMAs) node(pointer uint64) *[mapleNodeBytes]byte {
	if v.nodes[pointer] == nil {
		v.nodes[pointer] = new([mapleNodeBytes]byte)
		copy(v.nodes[pointer][:], v.kernel.peek(pointer, mapleNodeBytes))
	}
	return v.nodes[pointer]
}
