package code

import (
	"regexp"
	"slices"

	"qtrace/internal/middleware"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/image"
	"qtrace/trace"
)

// Context is where a thread was.
type Context struct {
	Stack   *trace.Stack
	Verb    trace.Verb
	Control bool // in a call that creates, changes or destroys an RDMA object
}

// systemName is for what is linked into the application: the inline
// functions of verbs.h, a static libc, the Go runtime and package alloc.
var systemName = regexp.MustCompile(`^(_{0,2}ibv_|qtrace_(announce|withdraw|\w+_)$|` +
	`__(mem|str|libc_|GI_|m(un)?map|madvise)|mem(set|cpy|move)$|` +
	`(runtime|syscall|golang\.org/x/sys/unix|qtrace/alloc(/\w+)?)\.|internal/)`)

// Unwind finds the context from a thread's registers and a copy of the top of its stack.
func (s *Space) Unwind(regs image.Registers, stack []byte) Context {
	s.checkCaches()
	var cut bool
	s.pcs, cut = s.files.unwind(regs, stack, s.locator, s.pcs[:0])
	return s.contextFor(s.pcs, cut)
}

// resolve names the frames. The outermost with a role decides, since a verb may
// call what a control call uses too, and the other way round.
func (s *Space) resolve(pcs []uint64, cut bool) Context {
	stack := trace.Stack{Frames: make([]trace.Frame, len(pcs)), Cut: cut}
	var outermost role
	for i, pc := range pcs {
		frame, r, inSystem := s.frame(pc, i > 0)
		stack.Frames[i] = frame
		if r != (role{}) {
			outermost = r
		}
		if r != (role{}) || inSystem && stack.Site == i {
			stack.Site = i + 1
		}
	}
	if stack.Site == len(pcs) {
		stack.Site = standIn(stack.Frames)
	}
	s.addSources(&stack, pcs)
	return Context{s.files.cache.intern(&stack), outermost.verb, outermost.control}
}

// standIn is the call site of a stack with no frame of the application. A library's own thread starts in libc, which says nothing.
func standIn(frames []trace.Frame) int {
	for i, frame := range slices.Backward(frames) {
		if middleware.Of(frame.File, frame.Function) != "" {
			return i
		}
	}
	return len(frames) - 1
}

func (s *Space) frame(pc uint64, isReturn bool) (frame trace.Frame, r role, inSystem bool) {
	file, offset := s.fileAt(pc)
	frame.Offset = offset
	if file == nil {
		return frame, r, false
	}
	frame.File = file.Path
	if isReturn {
		offset-- // the call may be its function's last instruction
	}
	if file.Image != nil {
		if name, start, ok := file.Image.Function(offset); ok {
			frame.Function, r = name, file.roles[start]
		}
	}
	if r == (role{}) && (file.library == verbs || file.library == provider) {
		r.control = driver.IsControlFunction(frame.Function)
	}
	return frame, r, file.library != application || systemName.MatchString(frame.Function) || middleware.Of(file.Path, frame.Function) != ""
}
