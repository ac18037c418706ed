package decode

import (
	"iter"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

const (
	blockPages = 32
	// maxFrameBlocks is for all processes together: 6 MiB, for 2 GiB of small pages.
	maxFrameBlocks = 1 << 14
)

var blockBytes = blockPages * kernel.PageSize

// frameTable has, for each pinned address, the frame that the pins there hold.
// Pins that hold different frames at one address need no room: when a page is
// replaced, all its pins are reported and the frame is forgotten.
type frameTable struct {
	blocks map[uint64]*frameBlock // by address
	// disturbed has the blocks in which a call has dropped a page that has not been seen since.
	disturbed map[uint64]*frameBlock
}

type frameBlock struct {
	frames  [blockPages]uint64 // 0 if not known
	pins    [blockPages]uint32
	dropped uint32 // a bit for each page
	pinned  int    // pages that have a pin
}

func blockOf(address uint64) (start uint64, index int) {
	return address &^ (blockBytes - 1), int(address % blockBytes / kernel.PageSize)
}

// blocksFor is the most blocks that a new pin of r can add.
func blocksFor(r trace.Range) int { return int(r.Pages(blockBytes).Bytes() / blockBytes) }

// pin counts a pin of whole pages.
func (t *frameTable) pin(r trace.Range) {
	if t.blocks == nil {
		t.blocks, t.disturbed = map[uint64]*frameBlock{}, map[uint64]*frameBlock{}
	}
	for address := r.Start; address < r.End; address += kernel.PageSize {
		start, i := blockOf(address)
		block := t.blocks[start]
		if block == nil {
			block = &frameBlock{}
			t.blocks[start] = block
		}
		if block.pins[i]++; block.pins[i] == 1 {
			block.pinned++
		}
	}
}

// unpin undoes pin.
func (t *frameTable) unpin(r trace.Range) {
	for address, block := range t.pagesIn(r) {
		start, i := blockOf(address)
		if block.pins[i]--; block.pins[i] > 0 {
			continue
		}
		t.set(address, 0)
		if block.pinned--; block.pinned == 0 {
			delete(t.blocks, start)
		}
	}
}

// pagesIn yields the pinned pages of a range, in no certain order. Its time is bounded by the size of the table.
func (t *frameTable) pagesIn(r trace.Range) iter.Seq2[uint64, *frameBlock] {
	return func(yield func(uint64, *frameBlock) bool) {
		visit := func(start uint64, block *frameBlock) bool {
			part := r.Intersect(trace.Range{Start: start, End: start + blockBytes})
			for address := part.Start; block != nil && address < part.End; address += kernel.PageSize {
				if _, i := blockOf(address); block.pins[i] > 0 && !yield(address, block) {
					return false
				}
			}
			return true
		}
		if r.Bytes()/blockBytes > uint64(len(t.blocks)) {
			for start, block := range t.blocks {
				if !visit(start, block) {
					return
				}
			}
			return
		}
		for start, _ := blockOf(r.Start); start < r.End && visit(start, t.blocks[start]); {
			start += blockBytes
		}
	}
}

// holds reports whether every page of a range is in the table.
func (t *frameTable) holds(r trace.Range) bool {
	left := r.Bytes()
	for range t.pagesIn(r) {
		left -= kernel.PageSize
	}
	return left == 0 && !r.Empty()
}

// pinnedPage is what the table has for one address.
type pinnedPage struct {
	frame   uint64
	dropped bool
}

func (t *frameTable) at(address uint64) (page pinnedPage, pinned bool) {
	start, i := blockOf(address)
	block := t.blocks[start]
	if block == nil || block.pins[i] == 0 {
		return page, false
	}
	return pinnedPage{block.frames[i], block.dropped>>i&1 != 0}, true
}

// set gives an address in the table its frame, which is then not dropped.
func (t *frameTable) set(address, frame uint64) {
	start, i := blockOf(address)
	block := t.blocks[start]
	block.frames[i] = frame
	if block.dropped == 1<<i {
		delete(t.disturbed, start)
	}
	block.dropped &^= 1 << i
}

// drop notes that the pages of a range have left the page table.
func (t *frameTable) drop(r trace.Range) {
	for address, block := range t.pagesIn(r) {
		if start, i := blockOf(address); block.frames[i] != 0 {
			block.dropped |= 1 << i
			t.disturbed[start] = block
		}
	}
}
