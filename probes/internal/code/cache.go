package code

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"
	"unsafe"
	"weak"

	"qtrace/trace"
)

// maxCachedBytes is where the contexts of all spaces are emptied, so that very many stacks cost time and not memory.
const maxCachedBytes = 4 << 20

// stackCache saves naming the same frames again, and makes equal stacks one.
type stackCache struct {
	contexts map[string]Context // by the version of their space, and their return addresses
	bytes    int                // of those, and of the stacks that were made for them
	key      []byte

	// stacks has, by their hash, those that anything still holds.
	stacks  map[uint64]weak.Pointer[trace.Stack]
	seed    maphash.Seed
	sweepAt int
}

func newStackCache() stackCache {
	return stackCache{contexts: map[string]Context{}, stacks: map[uint64]weak.Pointer[trace.Stack]{}, seed: maphash.MakeSeed()}
}

func (s *Space) contextFor(pcs []uint64, cut bool) Context {
	const entryBytes = 64
	c := &s.files.cache
	// Whether a walk is cut follows from where it ends, so that is no part of the key.
	c.key = append(binary.LittleEndian.AppendUint64(c.key[:0], s.version), unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(pcs))), 8*len(pcs))...)
	context, ok := c.contexts[string(c.key)]
	if !ok {
		if c.bytes >= maxCachedBytes {
			c.contexts, c.bytes = map[string]Context{}, 0
		}
		context = s.resolve(pcs, cut)
		c.contexts[string(c.key)] = context
		c.bytes += entryBytes + len(c.key)
	}
	return context
}

// checkCaches gives the space a new version if its contexts are out of date.
func (s *Space) checkCaches() {
	if s.version == 0 || s.rolesVersion != s.files.rolesVersion {
		s.files.lastVersion++
		s.version, s.rolesVersion = s.files.lastVersion, s.files.rolesVersion
	}
}

// intern makes equal stacks one, across processes and their random addresses.
func (c *stackCache) intern(stack *trace.Stack) *trace.Stack {
	var hash maphash.Hash
	hash.SetSeed(c.seed)
	maphash.WriteComparable(&hash, stack.Site)
	maphash.WriteComparable(&hash, stack.Cut)
	for _, frame := range stack.Frames {
		maphash.WriteComparable(&hash, frame)
	}
	key := hash.Sum64()
	if known := c.stacks[key].Value(); known != nil && known.Site == stack.Site && known.Cut == stack.Cut && slices.Equal(known.Frames, stack.Frames) {
		return known
	}
	if len(c.stacks) >= c.sweepAt {
		maps.DeleteFunc(c.stacks, func(_ uint64, p weak.Pointer[trace.Stack]) bool { return p.Value() == nil })
		c.sweepAt = 2*len(c.stacks) + 1024
	}
	c.stacks[key] = weak.Make(stack)
	c.bytes += len(stack.Frames) * int(unsafe.Sizeof(trace.Frame{}))
	return stack
}
