package alloc

import (
	"fmt"
	"slices"
	"strings"
)

// Kind is the role of a buffer. The values are those of the announcement protocol.
type Kind uint8

// The kinds of buffer.
const (
	CQ        Kind = iota + 1 // completion queue
	SQ                        // send queue
	RQ                        // receive queue
	SRQ                       // shared receive queue
	RWQ                       // receive work queue
	SGE                       // extended scatter-gather area
	Index                     // an SRQ's index queue
	Doorbell                  // doorbell records; small ones share pages
	WRID                      // work request IDs; Alloc always populates them, since no device pins them
	UAR                       // device registers
	MR                        // memory region
	DevX                      // DEVX memory
	DCAPool                   // a chunk of a DCA pool
	DCAStatus                 // a DCA status table
	Queue                     // a ring of any other role
)

var kinds = [...]struct {
	name   string
	object Object
}{
	CQ: {"cq", ObjectCQ}, SQ: {"sq", ObjectQP}, RQ: {"rq", ObjectQP}, SRQ: {"srq", ObjectSRQ},
	RWQ: {"rwq", ObjectWQ}, SGE: {"sge", ObjectQP}, Index: {"index", ObjectSRQ},
	Doorbell: {name: "doorbell"}, WRID: {name: "wrid"}, UAR: {"uar", ObjectContext},
	MR: {"mr", ObjectMR}, DevX: {name: "devx"}, DCAPool: {"dca-pool", ObjectContext},
	DCAStatus: {"dca-status", ObjectContext}, Queue: {name: "queue"},
}

func (k Kind) valid() bool { return k >= CQ && k <= Queue }

// String returns the name that qtrace prints.
func (k Kind) String() string {
	if !k.valid() {
		return fmt.Sprintf("kind(%d)", uint8(k))
	}
	return kinds[k].name
}

// Object is the type of verbs object that owns a buffer.
type Object uint8

// The types of object.
const (
	ObjectCQ Object = iota + 1
	ObjectQP
	ObjectSRQ
	ObjectWQ
	ObjectMR
	ObjectContext
)

// Spec describes a buffer, or one part of it. Kind and Size are required.
type Spec struct {
	Kind   Kind
	Object Object // zero means the one that Kind implies, if any
	Number uint32 // the object's number, such as a QP number
	Name   string // at most 32 bytes
	Size   int    // in bytes
	Align  int    // a power of two; zero means the system page
}

const (
	// maxParts is how many slots one marker call can announce.
	maxParts = 4
	// maxSize exceeds every address space, yet sums of parts cannot overflow.
	maxSize = 1 << 57
)

func (s *Spec) object() Object {
	if s.Object == 0 {
		return kinds[s.Kind].object
	}
	return s.Object
}

func (s *Spec) check() error {
	switch {
	case !s.Kind.valid():
		return fmt.Errorf("%w: set Kind to one of the constants", ErrSpec)
	case s.Object > ObjectContext:
		return fmt.Errorf("%w: unknown object %d", ErrSpec, s.Object)
	case len(s.Name) > nameBytes || strings.IndexByte(s.Name, 0) >= 0:
		return fmt.Errorf("%w: name %q must be at most %d bytes, none of them NUL", ErrSpec, s.Name, nameBytes)
	case s.Size <= 0 || s.Size > maxSize:
		return fmt.Errorf("%w: %d is not between 1 and 2^57 bytes", ErrSize, s.Size)
	case s.Align < 0 || s.Align > maxSize || s.Align&(s.Align-1) != 0:
		return fmt.Errorf("%w: %d is not a power of two up to 2^57", ErrAlign, s.Align)
	}
	return nil
}

// A plan places the parts of a buffer, in order, each at its own alignment.
type plan struct {
	kinds       [maxParts]Kind
	parts       [maxParts]part
	size, align int
}

type part struct{ offset, size int }

func (p *plan) place(specs []Spec) error {
	if len(specs) == 0 || len(specs) > maxParts {
		return fmt.Errorf("%w: %d parts, want 1 to %d", ErrSpec, len(specs), maxParts)
	}
	for i := range specs {
		s := &specs[i]
		if err := s.check(); err != nil {
			return err
		}
		if p.find(s.Kind) != nil {
			return fmt.Errorf("%w: two parts of kind %v", ErrSpec, s.Kind)
		}
		align := s.Align
		if align == 0 {
			align = pageSize
		}
		offset := roundUp(p.size, align)
		p.kinds[i], p.parts[i] = s.Kind, part{offset, s.Size}
		p.size, p.align = offset+s.Size, max(p.align, align)
	}
	return nil
}

func (p *plan) find(kind Kind) *part {
	if i := slices.Index(p.kinds[:], kind); i >= 0 {
		return &p.parts[i]
	}
	return nil
}

// roundUp rounds n up to a multiple of unit, a power of two.
func roundUp[T int | uintptr](n, unit T) T { return (n + unit - 1) &^ (unit - 1) }
