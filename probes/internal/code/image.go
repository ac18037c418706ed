package code

import (
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
)

// Image is what this package and its users read from an ELF file. [image.Image] explains the methods.
type Image interface {
	Function(offset uint64) (name string, start uint64, ok bool)
	Line(offset uint64) image.Line
	HasCheapLines() bool
	TailCalls(start uint64) []uint64
	Segments() []image.Segment
	Entry() uint64
	Interpreter() string
	BuildID() string
	CodeDigest() string
}

// Locator returns the image that is mapped at pc, or nil, and pc's offset in it.
type Locator func(pc uint64) (Image, uint64)

// Unwinder appends the instruction pointer and the return addresses of a stack to pcs, as [image.Unwind] does.
type Unwinder func(regs image.Registers, stack []byte, locate Locator, pcs []uint64) (_ []uint64, cut bool)

// Prover returns what the walk of an [Unwinder] depends on, and false if that lies beyond the copy of the stack.
type Prover func(regs image.Registers, stack []byte, locate Locator) (kernel.Proof, bool)
