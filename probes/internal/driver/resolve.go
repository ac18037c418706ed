package driver

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"
)

var errNoType = errors.New("no BTF defines it")

// bitRange selects a bitfield from the bytes that hold it. Width 0 selects all.
type bitRange struct{ shift, width uint8 }

type resolved struct {
	path Path
	bits bitRange
}

// resolver turns names into offsets, as one module sees the types.
type resolver struct {
	types *Types
	own   *module // the driver's; nil for the RDMA core
}

// lookUp returns the definition of a struct. A module's own wins over the
// kernel's, which vendor modules replace.
func (r resolver) lookUp(name string) (*btf.Struct, error) {
	for _, m := range append([]*module{r.own}, r.types.core...) {
		if m == nil {
			continue
		}
		if s, err := m.find(name); s != nil || err != nil {
			return s, err
		}
	}
	return nil, fmt.Errorf("struct %s: %w", name, errNoType)
}

// position is a place on the way along a path.
type position struct {
	resolved
	offset int64 // from the last pointer that was loaded
	typ    btf.Type
}

// resolve follows a dotted expression from a pointer to the struct root, to an
// integer or a pointer. The parts of the expression are:
//
//	name        a member, through a pointer if there is one
//	name[]      an element of an array, whose index the caller fills in
//	name[2]     an element of an array
//	(outer)     what a pointer points at, taken as struct outer
//	(outer:m)   the struct outer whose member m a pointer points at
func (r resolver) resolve(root, expression string) (resolved, error) {
	p, err := r.walk(root, expression)
	if err == nil {
		err = p.read()
	}
	if err != nil {
		return resolved{}, fmt.Errorf("%s.%s: %w", root, expression, err)
	}
	return p.resolved, nil
}

// offsetOf returns the offset of a direct member of a struct.
func (r resolver) offsetOf(root, member string) (uint32, error) {
	p, err := r.walk(root, member)
	if err != nil {
		return 0, fmt.Errorf("%s.%s: %w", root, member, err)
	}
	return uint32(p.offset), nil
}

func (r resolver) walk(root, expression string) (p position, err error) {
	if p.typ, err = r.lookUp(root); err != nil {
		return p, err
	}
	for part := range strings.SplitSeq(expression, ".") {
		if pointer, ok := btf.As[*btf.Pointer](p.typ); ok {
			if err := p.step(); err != nil {
				return p, err
			}
			p.typ = pointer.Target
		}
		if cast, ok := strings.CutPrefix(part, "("); ok {
			err = r.cast(&p, strings.TrimSuffix(cast, ")"))
		} else {
			err = r.enter(&p, part)
		}
		if err != nil {
			return p, err
		}
	}
	return p, nil
}

func (r resolver) cast(p *position, cast string) error {
	name, inner, embedded := strings.Cut(cast, ":")
	outer, err := r.lookUp(name)
	if err != nil {
		return err
	}
	p.typ = outer
	if embedded {
		m, ok := findMember(outer, inner, 0)
		if !ok {
			return fmt.Errorf("struct %s has no member %s", name, inner)
		}
		p.offset -= int64(m.Offset.Bytes())
	}
	return nil
}

func (r resolver) enter(p *position, part string) (err error) {
	name, index, indexed := strings.Cut(strings.TrimSuffix(part, "]"), "[")
	owner := btf.UnderlyingType(p.typ)
	// The kernel's BTF only declares the structs that modules define.
	if isDeclaration(owner) {
		if owner, err = r.lookUp(owner.TypeName()); err != nil {
			return err
		}
	}
	m, ok := findMember(owner, name, 0)
	if !ok {
		return fmt.Errorf("struct %s has no member %s", owner.TypeName(), name)
	}
	p.offset += int64(m.Offset / 8)
	p.typ, p.bits = m.Type, bitRange{}
	if m.BitfieldSize != 0 {
		p.bits = bitRange{uint8(m.Offset % 8), uint8(m.BitfieldSize)}
	}
	if indexed {
		array, ok := btf.As[*btf.Array](m.Type)
		if !ok {
			return fmt.Errorf("%s is not an array", name)
		}
		stride, err := btf.Sizeof(array.Type)
		if err != nil || stride <= 0 || stride > math.MaxUint16 {
			return fmt.Errorf("elements of %s have an unusable size", name)
		}
		if p.typ = array.Type; index == "" {
			p.path.IndexStride = uint16(stride)
		} else if n, err := strconv.ParseUint(index, 10, 32); err == nil && n < uint64(array.Nelems) {
			p.offset += int64(n) * int64(stride)
		} else {
			return fmt.Errorf("%s has no element %s", name, index)
		}
	}
	return nil
}

// isDeclaration reports whether a type is a struct's name without its members.
// The distilled base of an out-of-tree module writes those as empty structs.
func isDeclaration(t btf.Type) bool {
	s, isStruct := t.(*btf.Struct)
	_, isForward := t.(*btf.Fwd)
	return isForward || isStruct && len(s.Members) == 0
}

// findMember searches a struct or union, and the anonymous ones inside it.
func findMember(owner btf.Type, name string, depth int) (btf.Member, bool) {
	const maxDepth = 8
	var members []btf.Member
	switch owner := btf.UnderlyingType(owner).(type) {
	case *btf.Struct:
		members = owner.Members
	case *btf.Union:
		members = owner.Members
	}
	for _, m := range members {
		if m.Name == name {
			return m, true
		}
		if m.Name == "" && depth < maxDepth {
			if inner, ok := findMember(m.Type, name, depth+1); ok {
				inner.Offset += m.Offset
				return inner, true
			}
		}
	}
	return btf.Member{}, false
}

// step ends a step of the path at the current offset.
func (p *position) step() error {
	if p.path.Steps == MaxSteps || p.offset != int64(int32(p.offset)) {
		return errors.New("too far for the walker")
	}
	p.path.Offsets[p.path.Steps] = int32(p.offset)
	p.path.Steps++
	p.offset = 0
	return nil
}

// read ends the path. A bitfield takes the fewest bytes that hold it, on a little-endian machine.
func (p *position) read() error {
	var size uint32
	switch t := btf.UnderlyingType(p.typ).(type) {
	case *btf.Int:
		size = t.Size
	case *btf.Enum:
		size = t.Size
	case *btf.Pointer:
		size = 8
	}
	if p.bits.width != 0 {
		for size = 1; 8*size < uint32(p.bits.shift)+uint32(p.bits.width); {
			size *= 2
		}
	}
	if size != 1 && size != 2 && size != 4 && size != 8 {
		return errors.New("not an integer or a pointer")
	}
	p.path.Size = uint8(size)
	return p.step()
}
