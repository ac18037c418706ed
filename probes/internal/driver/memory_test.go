package driver

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
)

// kernelMemory holds structs as a kernel would lay them out. It shares no code
// with the resolver, and works in bits where that works in bytes.
type kernelMemory struct {
	tb    testing.TB
	specs []*btf.Spec
	data  []byte
}

const kernelBase = 0xffff888000000000

// members are values by the dotted names of a struct's members, without pointers on the way.
type members map[string]uint64

func newKernelMemory(tb testing.TB, types *Types) *kernelMemory {
	k := &kernelMemory{tb: tb}
	for _, m := range append(slices.Clip(types.modules), types.base) {
		spec, err := m.spec()
		check(tb, err)
		k.specs = append(k.specs, spec)
	}
	return k
}

// definition returns the first definition of a struct, or nil. A module may have several that are alike.
func (k *kernelMemory) definition(name string) *btf.Struct {
	for _, spec := range k.specs {
		types, _ := spec.AnyTypesByName(name)
		for _, t := range types {
			if s, ok := t.(*btf.Struct); ok {
				return s
			}
		}
	}
	return nil
}

func (k *kernelMemory) structNamed(name string) *btf.Struct {
	s := k.definition(name)
	if s == nil {
		k.tb.Fatalf("no struct %s", name)
	}
	return s
}

func (k *kernelMemory) has(structName, member string) bool {
	s := k.definition(structName)
	return s != nil && slices.ContainsFunc(flatten(s, 0), func(m btf.Member) bool { return m.Name == member })
}

// flatten lists the members of a struct or union with those of its anonymous members.
func flatten(t btf.Type, at btf.Bits) (flat []btf.Member) {
	var own []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		own = t.Members
	case *btf.Union:
		own = t.Members
	}
	for _, m := range own {
		if m.Offset += at; m.Name == "" {
			flat = append(flat, flatten(m.Type, m.Offset)...)
		} else {
			flat = append(flat, m)
		}
	}
	return flat
}

// locate returns the place of a member. A number in its name selects an array's element.
func (k *kernelMemory) locate(structName, name string) (at, width btf.Bits) {
	bitsOf := func(t btf.Type) btf.Bits {
		size, err := btf.Sizeof(t)
		check(k.tb, err)
		return btf.Bits(8 * size)
	}
	var t btf.Type = k.structNamed(structName)
parts:
	for part := range strings.SplitSeq(name, ".") {
		if i, err := strconv.Atoi(part); err == nil {
			t = btf.UnderlyingType(t).(*btf.Array).Type
			at += btf.Bits(i) * bitsOf(t)
			continue
		}
		for _, m := range flatten(t, at) {
			if m.Name == part {
				if t, at, width = m.Type, m.Offset, m.BitfieldSize; width == 0 {
					width = bitsOf(t)
				}
				continue parts
			}
		}
		k.tb.Fatalf("struct %s has no %s", structName, name)
	}
	return at, width
}

// add makes a struct, with room for a flexible array, and returns its address.
func (k *kernelMemory) add(structName string, values members) uint64 {
	address := kernelBase + uint64(len(k.data))
	k.data = append(k.data, make([]byte, k.structNamed(structName).Size+1024)...)
	k.set(address, structName, values)
	return address
}

func (k *kernelMemory) set(address uint64, structName string, values members) {
	for name, value := range values {
		at, width := k.locate(structName, name)
		for bit := range width {
			k.data[address-kernelBase+uint64(at+bit)/8] |= byte(value>>bit&1) << ((at + bit) % 8)
		}
	}
}

func (k *kernelMemory) inner(address uint64, structName, member string) uint64 {
	at, _ := k.locate(structName, member)
	return address + uint64(at.Bytes())
}

// read fails with 0, as bpf_probe_read_kernel does.
func (k *kernelMemory) read(address uint64, size uint8) uint64 {
	var word [8]byte
	if at := address - kernelBase; at < uint64(len(k.data)) {
		copy(word[:size], k.data[at:])
	}
	return binary.LittleEndian.Uint64(word[:])
}

// walk reads a table's paths as the comment on [Path] says.
func (k *kernelMemory) walk(table *Table, uobject uint64) []uint64 {
	values := make([]uint64, len(table.Paths))
	for i, path := range table.Paths {
		values[i] = uobject
		for step, offset := range path.Offsets[:path.Steps] {
			switch address := values[i] + uint64(offset); {
			case values[i] == 0:
			case step+1 < int(path.Steps):
				values[i] = k.read(address, 8)
			default:
				values[i] = k.read(address+values[path.IndexField]>>path.IndexShift*uint64(path.IndexStride), path.Size)
			}
		}
	}
	return values
}
