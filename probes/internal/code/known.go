package code

import (
	"slices"
	"time"

	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
)

// knownStacks is what user space keeps of the stacks that bpf/hooks/known_stacks.h tells by their numbers.
type knownStacks struct {
	table    *kernel.KnownTable // nil if there is none
	prove    Prover
	now      func() uint64
	places   []knownPlace
	resumeAt uint64 // a proof takes a second walk, so there is a pause after one that is of no use
}

// A place also keeps the stack that it had before, which records that are still in the ring may name.
type knownPlace struct {
	present, former knownStack
	key             uint64 // 0 once it has been cleared
	setAt, usedAt   uint64
}

type knownStack struct {
	number uint32 // its place, plus a multiple of their count
	pcs    []uint64
	cut    bool

	context Context
	version uint64 // of the space that context was made in
}

// A place is not set again until the ring has been read this far past the last time. By then no record names its former stack.
const holdPlace = uint64(time.Second)

// ShareStacks has the programs skip the copy of a stack that has been walked. now reads their clock.
func (fs *Files) ShareStacks(table *kernel.KnownTable, prove Prover, now func() uint64) {
	fs.stacksKnown = knownStacks{table: table, prove: prove, now: now, places: make([]knownPlace, kernel.KnownPlaces)}
}

// ContextOf finds where the thread of a record was. The result has no stack if the record has none, or names one that is forgotten.
func (s *Space) ContextOf(record kernel.Record) Context {
	regs, top := record.Stack()
	if regs == nil {
		return Context{}
	}
	s.checkCaches()
	head := record.Head()
	if regs.Known != 0 {
		return s.recall(regs.Known, head.Time)
	}
	sample := Sample{image.Registers{IP: regs.Ip, SP: regs.Sp, FP: regs.Fp, LR: regs.Lr}, head.Tid, top, record.Chunks()}
	stack := s.files.chunks.join(&sample)
	context := s.Unwind(sample.Registers, stack)
	// The stack of a thread that waits is another's copy, which has no key.
	if k := &s.files.stacksKnown; k.table != nil && regs.Tgid != 0 && head.Time >= k.resumeAt {
		if place, ok := k.placeFor(regs, s.pcs, head.Time); ok {
			k.set(place, regs, stack, s, context, head.Time)
		}
	}
	return context
}

func (s *Space) recall(number uint32, at uint64) Context {
	k := &s.files.stacksKnown
	if k.table == nil {
		return Context{}
	}
	index := int(number) % len(k.places)
	place := &k.places[index]
	stack := &place.present
	if stack.number != number {
		stack = &place.former
	}
	if stack.number != number {
		return Context{}
	}
	place.usedAt = at
	if stack.version != s.version {
		stack.context, stack.version = s.contextFor(stack.pcs, stack.cut), s.version
		// With the code that is mapped now, a walk may get further.
		if stack.cut {
			k.table.Clear(index)
			place.key = 0
		}
	}
	return stack.context
}

// placeFor returns the place that has gone unused longest, unless the stack has one already.
func (k *knownStacks) placeFor(regs *kernel.Stack, pcs []uint64, at uint64) (best int, ok bool) {
	key, first := regs.Key()
	for i := first; i < first+int(kernel.KnownWays); i++ {
		place := &k.places[i]
		if place.key == key && slices.Equal(place.present.pcs, pcs) {
			// A record from before it was set shows nothing. A later one has other words for the same frames.
			return i, at > place.setAt+holdPlace
		}
		if (place.setAt == 0 || at > place.setAt+holdPlace) && (!ok || place.usedAt < k.places[best].usedAt) {
			best, ok = i, true
		}
	}
	return best, ok
}

func (k *knownStacks) set(index int, regs *kernel.Stack, stack []byte, s *Space, context Context, at uint64) {
	proof, ok := k.prove(image.Registers{IP: regs.Ip, SP: regs.Sp, FP: regs.Fp, LR: regs.Lr}, stack, s.locator)
	place := &k.places[index]
	number := max(place.present.number, uint32(index)) + uint32(len(k.places))
	if !ok || number == 0 || !k.table.Set(index, number, regs, proof) {
		k.resumeAt = at + uint64(100*time.Microsecond)
		return
	}
	key, _ := regs.Key()
	*place = knownPlace{
		present: knownStack{number, slices.Clone(s.pcs), context.Stack.Cut, context, s.version},
		former:  place.present, key: key, setAt: k.now(), usedAt: at,
	}
}
