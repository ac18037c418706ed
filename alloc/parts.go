package alloc

import (
	"bytes"
	"fmt"

	"qtrace/alloc/internal/named"
)

func init() { named.Parts = registry.parts }

// parts reads the slots as a tracer does, and leaves out one that is being written.
func (r *slotRegistry) parts() (parts []named.Part) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, segment := range r.segments {
		for i := 1; i < int(headerOf(segment).used.Load()); i++ {
			s := &segment[i]
			sequence := s.sequence.Load()
			if sequence%2 != 0 || s.state == free {
				continue
			}
			part := named.Part{Start: uintptr(s.address), End: uintptr(s.address + s.bytes), Name: s.kind.String()}
			if s.number != 0 {
				part.Name += fmt.Sprint(" ", s.number)
			}
			if name := bytes.TrimRight(s.name[:], "\x00"); len(name) > 0 {
				part.Name += fmt.Sprintf(" %q", name)
			}
			if s.sequence.Load() == sequence {
				parts = append(parts, part)
			}
		}
	}
	return parts
}
