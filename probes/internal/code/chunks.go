package code

import (
	"unsafe"

	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
)

const chunkBytes = uint64(kernel.ChunkBytes)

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
	if s.Chunks == 0 {
		return s.Top
	}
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
