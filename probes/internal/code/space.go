package code

import (
	"iter"

	"qtrace/internal/spans"
	"qtrace/trace"
)

// Mapping is what a range of addresses holds. It never changes, so spaces share it.
type Mapping struct {
	Name string // as in [trace.Fault.Mapping]
	// File is set for a private mapping of a file, and Memory for a shared
	// mapping. In both, an address less Base is the offset.
	File   *File
	Memory Memory
	Base   uint64
	// Stored says that an absent page is read from somewhere, and is not just zeros.
	Stored                       bool
	Writable, Executable, Shared bool
	HugePage                     uint64 // bytes, on hugetlbfs
}

// Memory tells apart what shared mappings map. Anonymous memory has device 0.
type Memory struct {
	Device uint32
	Inode  uint64
}

// IsCode reports whether the mapping is a program's instructions or its constants.
func (m *Mapping) IsCode() bool {
	return m.Executable && m.Stored || !m.Writable && m.File != nil && m.File.Image != nil
}

// Span is a range and its mapping, which is nil if that is unknown.
type Span = spans.Span[*Mapping]

// Space is the address space of one process.
type Space struct {
	files    *Files
	mappings spans.Map[*Mapping]
	joined   int // how many of them the last joining left
	// Faults come in runs on one mapping, from stacks that go through a few.
	recent     [8]Span
	nextRecent int

	version      uint64 // of its contexts, and no other space's; 0 once they are out of date
	rolesVersion int    // that the contexts were made with
	locator      Locator
	pcs          []uint64
}

// NewSpace returns an empty space.
func (fs *Files) NewSpace() *Space {
	s := &Space{files: fs}
	s.locator = s.locate
	return s
}

// Fork returns a copy, in constant time.
func (s *Space) Fork() *Space {
	child := s.files.NewSpace()
	child.mappings, child.joined = s.mappings.Clone(), s.joined
	return child
}

// At returns the span that holds an address.
func (s *Space) At(address uint64) Span {
	for i := range s.recent {
		if s.recent[i].Contains(address) {
			return s.recent[i]
		}
	}
	span, ok := s.mappings.At(address)
	if ok {
		s.recent[s.nextRecent] = span
		s.nextRecent = (s.nextRecent + 1) % len(s.recent)
	}
	return span
}

// Within yields, uncut, the spans that share an address with r.
func (s *Space) Within(r trace.Range) iter.Seq[Span] { return s.mappings.Within(r) }

// Map puts a mapping in place of whatever lay there.
func (s *Space) Map(r trace.Range, mapping *Mapping) {
	s.forget(r, mapping.Executable)
	s.mappings.Set(r, mapping)
	if s.mappings.Len() > max(joinFrom, 2*s.joined) {
		s.mappings.Join(joinAnonymous)
		s.joined, s.recent = s.mappings.Len(), [len(s.recent)]Span{}
	}
}

// joinFrom is how many mappings a space has before it joins neighbours as the kernel does. A heap may grow page by page for ever.
const joinFrom = 1 << 12

func joinAnonymous(low, high Span) (*Mapping, bool) {
	x, y := *low.Value, *high.Value
	x.Base, y.Base = 0, 0 // it means nothing without a file
	return low.Value, x == y && x.File == nil && !x.Shared
}

// Unmap empties a range.
func (s *Space) Unmap(r trace.Range) {
	s.forget(r, false)
	s.mappings.Delete(r)
}

// forget drops what was cached of a range that is about to change.
func (s *Space) forget(r trace.Range, newCode bool) {
	for i := range s.recent {
		if !s.recent[i].Intersect(r).Empty() {
			s.recent[i] = Span{}
		}
	}
	for span := range s.mappings.Within(r) {
		newCode = newCode || span.Value.Executable
	}
	if newCode {
		s.version = 0
	}
}

// fileAt returns the file that is mapped at an address, or nil, and the offset in it.
func (s *Space) fileAt(address uint64) (*File, uint64) {
	if mapping := s.At(address).Value; mapping != nil && mapping.File != nil {
		return mapping.File, address - mapping.Base
	}
	return nil, address
}

func (s *Space) locate(pc uint64) (Image, uint64) {
	if file, offset := s.fileAt(pc); file != nil {
		return file.Image, offset
	}
	return nil, 0
}

// SetRole notes that the function at an address is a data-path verb or, with
// [trace.VerbNone], a call that creates, changes or destroys an object. It
// returns the file there, if any, and whether a function starts at the address.
func (s *Space) SetRole(address uint64, verb trace.Verb) (*File, bool) {
	file, offset := s.fileAt(address)
	if file == nil || file.Image == nil {
		return file, false
	}
	if _, known := file.roles[offset]; known {
		return file, true
	}
	if _, start, ok := file.Image.Function(offset); !ok || start != offset {
		return file, false
	}
	s.files.setRole(file, offset, role{verb: verb, control: verb == trace.VerbNone})
	return file, true
}
