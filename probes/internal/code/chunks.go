package code

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
)

const (
	chunkBytes = uint64(kernel.ChunkBytes)
	wordBytes  = 8
)

// chunks holds the outer parts of stacks, in the slots in which bpf/hooks/stacks.h has their hashes. A slot
// also keeps the chunk that it had before: that one's thread may have found it there just before it was replaced.
type chunks struct {
	slots  [][2]*kernel.Chunk
	joined []byte
}

func slotOf(tid uint32, address uint64) uint64 {
	return (address/chunkBytes + uint64(tid)*uint64(kernel.ChunkStride)) % uint64(kernel.ChunkSlots)
}

func isChunk(c *kernel.Chunk, tid uint32, address uint64) bool {
	return c != nil && c.Address == address && c.Head.Tid == tid
}

// KeepChunk copies a part of a thread's stack, for each later [Sample] of that thread.
func (fs *Files) KeepChunk(chunk *kernel.Chunk) {
	c := &fs.chunks
	if c.slots == nil {
		c.slots = make([][2]*kernel.Chunk, kernel.ChunkSlots)
	}
	slot := &c.slots[slotOf(chunk.Head.Tid, chunk.Address)]
	if !isChunk(slot[0], chunk.Head.Tid, chunk.Address) {
		slot[0], slot[1] = slot[1], slot[0]
	}
	if slot[0] == nil {
		slot[0] = new(kernel.Chunk)
	}
	*slot[0] = *chunk
}

// at returns the chunk that holds an address, or nil.
func (c *chunks) at(tid uint32, address uint64) *kernel.Chunk {
	if c.slots != nil {
		for _, chunk := range c.slots[slotOf(tid, address)] {
			if isChunk(chunk, tid, address&^(chunkBytes-1)) {
				return chunk
			}
		}
	}
	return nil
}

// Sample is a thread's registers and what is known of its stack.
type Sample struct {
	image.Registers
	TID    uint32
	Top    []byte // from SP on
	Chunks int    // how many are up to date, from the one in which Top ends
}

// join returns the stack as one copy, which is valid until the next call.
func (c *chunks) join(s *Sample) []byte {
	c.joined = append(c.joined[:0], s.Top...)
	for range s.Chunks {
		address := s.SP + uint64(len(c.joined))
		chunk := c.at(s.TID, address)
		if chunk == nil {
			break
		}
		c.joined = append(c.joined, unsafe.Slice((*byte)(unsafe.Pointer(&chunk.Words)), chunkBytes)[address%chunkBytes:]...)
	}
	return c.joined
}

// A walk is the result of unwinding, and the words of the stack that it may have depended on. A
// stack that has the same words, under the same registers, has the same frames.
type walk struct {
	context Context
	words   []stackWord // in order of offset
}

type stackWord struct{ offset, value uint64 }

type walkKey struct {
	image.Registers
	chunks int
}

// A function that several callers reach at the same depth has a walk for each, up to this many.
const maxWalks = 8

// UnwindWhole is [Space.Unwind] for a stack that goes on in chunks. The faults on a ring come
// from a few stacks, so it first looks whether this one has been walked.
func (s *Space) UnwindWhole(sample Sample) Context {
	if sample.Chunks == 0 {
		return s.Unwind(sample.Registers, sample.Top)
	}
	s.checkCaches()
	chunks, key := &s.files.chunks, walkKey{sample.Registers, sample.Chunks}
	if !sample.isOnStack(key.FP) {
		key.FP = 0 // it is a register like any other
	}
	for _, w := range s.walks[key] {
		if chunks.have(&sample, w.words) {
			return w.context
		}
	}
	stack := chunks.join(&sample)
	context := s.Unwind(sample.Registers, stack)
	// A walk that was cut may also depend on a word that is no return address.
	if context.Stack.Cut && uint64(len(stack)) < uint64(kernel.ChunkReach) || sample.SP%wordBytes != 0 {
		return context
	}
	if s.walks == nil {
		s.walks = map[walkKey][]walk{}
	}
	w, known := walk{context, sample.wordsOf(stack, s.pcs[1:])}, s.walks[key]
	s.walks[key] = append(known[max(0, len(known)+1-maxWalks):], w)
	s.cachedFrames += len(s.pcs) + len(w.words)
	return context
}

func (s *Sample) isOnStack(address uint64) bool {
	return address-s.SP < uint64(len(s.Top))+uint64(s.Chunks)*chunkBytes
}

// wordsOf finds each copy of a return address, and the frame pointer that may be saved below it.
// It compares the low halves, since arm64 may have signed the others.
func (s *Sample) wordsOf(stack []byte, returns []uint64) (words []stackWord) {
	low := make([]uint32, len(returns))
	var maybe [1 << 10]bool
	for i, pc := range returns {
		low[i], maybe[pc%uint64(len(maybe))] = uint32(pc), true
	}
	slices.Sort(low)
	var below uint64
	for offset := uint64(0); offset+wordBytes <= uint64(len(stack)); offset += wordBytes {
		word, found := binary.LittleEndian.Uint64(stack[offset:]), false
		if maybe[word%uint64(len(maybe))] {
			_, found = slices.BinarySearch(low, uint32(word))
		}
		if found && s.isOnStack(below) {
			words = append(words, stackWord{offset - wordBytes, below})
		}
		if found {
			words = append(words, stackWord{offset, word})
		}
		below = word
	}
	return words
}

// have reports whether a sample's stack has some words.
func (c *chunks) have(s *Sample, words []stackWord) bool {
	var chunk *kernel.Chunk
	for _, word := range words {
		if word.offset < uint64(len(s.Top)) {
			if binary.LittleEndian.Uint64(s.Top[word.offset:]) != word.value {
				return false
			}
			continue
		}
		address := s.SP + word.offset
		if chunk == nil || address-chunk.Address >= chunkBytes {
			chunk = c.at(s.TID, address)
		}
		if chunk == nil || chunk.Words[address%chunkBytes/wordBytes] != word.value {
			return false
		}
	}
	return true
}
