package code

import "qtrace/trace"

// addSources gives the frames their lines, and what it takes to name them later.
//
// To read a large program's DWARF for each frame would hold up the trace, so there only the call site gets its line.
func (s *Space) addSources(stack *trace.Stack, pcs []uint64) {
	for i := range stack.Frames {
		file, offset := s.fileAt(pcs[i])
		if file == nil || file.Image == nil {
			continue
		}
		frame := &stack.Frames[i]
		frame.BuildID = file.Image.BuildID()
		for _, segment := range file.Image.Segments() {
			if segment.Executable && offset-segment.Offset <= segment.FileBytes {
				frame.Address = segment.Address + offset - segment.Offset
			}
		}
		if file.library == application && (i == stack.Site || file.Image.HasCheapLines()) {
			line := file.Image.Line(instruction(offset, i))
			frame.Source, frame.Line = line.File, line.Number
		}
	}
}

// instruction returns a byte of the instruction that frame i is at. All but the first frame are return addresses.
func instruction(position uint64, i int) uint64 {
	if i > 0 {
		return position - 1
	}
	return position
}
