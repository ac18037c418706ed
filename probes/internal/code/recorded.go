package code

import (
	"slices"

	"qtrace/internal/middleware"
	"qtrace/probes/internal/image"
	"qtrace/trace"
)

// maxDebugFiles bounds the files that a Namer keeps open, or knows to be missing.
const maxDebugFiles = 256

// Namer completes the stacks of a recording from debug files. It is not safe for concurrent use.
type Namer struct {
	dirs  *image.DebugDirs
	files map[string]*image.Image // by build ID; nil for one that was not found
}

// NewNamer returns a Namer that looks in dirs.
func NewNamer(dirs *image.DebugDirs) *Namer { return &Namer{dirs, map[string]*image.Image{}} }

// Name fills in the functions and the lines that a stack lacks.
func (n *Namer) Name(stack *trace.Stack) {
	for i := range stack.Frames {
		frame := &stack.Frames[i]
		if frame.Address == 0 || frame.Function != "" && frame.Line != 0 {
			continue
		}
		debug, address := n.file(frame.BuildID), instruction(frame.Address, i)
		if debug == nil {
			continue
		}
		if frame.Function == "" {
			frame.Function = debug.FunctionAt(address)
		}
		if frame.Line == 0 {
			line := debug.LineAt(address)
			frame.Source, frame.Line = line.File, line.Number
		}
	}
	// What passed for the application's frame may now show itself as one of verbs.h, or of a library that is linked in.
	if stack.CallSite() == "" {
		return
	}
	if further := slices.IndexFunc(stack.Frames[stack.Site:], isApplications); further >= 0 {
		stack.Site += further
	} else {
		stack.Site = standIn(stack.Frames)
	}
}

func isApplications(frame trace.Frame) bool {
	return libraryOf(frame.File) == application && !systemName.MatchString(frame.Function) && middleware.Of(frame.File, frame.Function) == ""
}

func (n *Namer) file(buildID string) *image.Image {
	file, known := n.files[buildID]
	if !known {
		if len(n.files) == maxDebugFiles {
			n.Close()
		}
		file = n.dirs.WithBuildID(buildID)
		n.files[buildID] = file
	}
	return file
}

// Close closes the debug files. A later call of Name opens them again.
func (n *Namer) Close() {
	for _, file := range n.files {
		if file != nil {
			_ = file.Close() // it was only read
		}
	}
	clear(n.files)
}

// UnnamedSite returns the call site of a stack if that lies in one of the application's files and has no name.
func UnnamedSite(stack *trace.Stack) (trace.Frame, bool) {
	if stack.CallSite() == "" {
		return trace.Frame{}, false
	}
	frame := stack.Frames[stack.Site]
	return frame, frame.Function == "" && frame.File != "" && isApplications(frame)
}
