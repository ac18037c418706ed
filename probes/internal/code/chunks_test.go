package code

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
)

// On these stacks a return address gives the size of the next frame, as a table would.
const (
	entryPC  = 0x400000
	stackEnd = 0x7ffe0000
	topBytes = 1024
)

func frameBytes(pc uint64) uint64 { return pc >> 24 }

type fakeThread struct {
	tid    uint32
	memory [16 << 10]byte // up to stackEnd
	sent   map[uint64][kernel.ChunkBytes / 8]uint64
}

func (f *fakeThread) at(address uint64) []byte { return f.memory[len(f.memory)-int(stackEnd-address):] }

// call lays frames over what earlier ones have left, outermost first, and sends the chunks that change.
func (f *fakeThread) call(files *Files, pcs []uint64) Sample {
	sp, caller := uint64(stackEnd), uint64(entryPC)
	for _, pc := range pcs {
		binary.LittleEndian.PutUint64(f.at(sp-8), caller)
		sp, caller = sp-frameBytes(pc), pc
	}
	sample := Sample{Registers: image.Registers{IP: caller, SP: sp}, TID: f.tid, Top: f.at(sp)[:topBytes]}
	for address := (sp + topBytes) &^ (chunkBytes - 1); address < stackEnd; address += chunkBytes {
		chunk := kernel.Chunk{Head: kernel.Head{Tid: f.tid}, Address: address}
		for i := range chunk.Words {
			chunk.Words[i] = binary.LittleEndian.Uint64(f.at(address)[8*i:])
		}
		if words, ok := f.sent[address]; !ok || words != chunk.Words {
			f.sent[address] = chunk.Words
			files.KeepChunk(&chunk)
		}
		sample.Chunks++
	}
	return sample
}

func fakeFiles() *Files {
	return NewFiles(func(regs image.Registers, stack []byte, _ Locator, pcs []uint64) ([]uint64, bool) {
		pc, offset := regs.IP, uint64(0)
		for pcs = append(pcs, pc); pc != entryPC; pcs = append(pcs, pc) {
			if offset += frameBytes(pc); offset > uint64(len(stack)) {
				return pcs, true
			}
			pc = binary.LittleEndian.Uint64(stack[offset-8:])
		}
		return pcs, false
	})
}

func unwindWhole(s *Space, sample Sample) Context {
	return s.Unwind(sample.Registers, s.files.chunks.join(&sample))
}

func offsetsOf(context Context) (pcs []uint64) {
	for _, frame := range slices.Backward(context.Stack.Frames) {
		pcs = append(pcs, frame.Offset)
	}
	return pcs
}

// The two threads share each slot, and many stacks share their registers and their top.
func TestEachStackIsJoinedFromItsOwnChunks(t *testing.T) {
	const rounds = 3000
	files, random := fakeFiles(), rand.New(rand.NewPCG(1, 2))
	space := files.NewSpace()
	threads := []*fakeThread{{tid: 5}, {tid: 5 + uint32(kernel.ChunkSlots)}}
	for _, thread := range threads {
		thread.sent = map[uint64][kernel.ChunkBytes / 8]uint64{}
	}
	outer := []uint64{64<<24 | 1, 64<<24 | 2, 2048<<24 | 3}
	for range rounds {
		pcs := []uint64{outer[random.IntN(3)], outer[random.IntN(3)], 4096<<24 | 4, 32<<24 | 5}
		thread := threads[random.IntN(2)]
		binary.LittleEndian.PutUint64(thread.at(stackEnd-24), random.Uint64()) // a local of the outermost frame
		got := unwindWhole(space, thread.call(files, pcs))
		if want := append([]uint64{entryPC}, pcs...); !slices.Equal(offsetsOf(got), want) || got.Stack.Cut {
			t.Fatalf("got %#x, want %#x", offsetsOf(got), want)
		}
	}
}

func TestAStackWithoutItsChunksIsCut(t *testing.T) {
	files := fakeFiles()
	space, thread := files.NewSpace(), &fakeThread{tid: 5, sent: map[uint64][kernel.ChunkBytes / 8]uint64{}}
	whole := thread.call(files, []uint64{64<<24 | 1, 4096<<24 | 2, 32<<24 | 3})
	if unwindWhole(space, whole).Stack.Cut {
		t.Fatal("the whole stack is cut")
	}
	ringWasFull, otherThread := whole, whole
	ringWasFull.Chunks, otherThread.TID = 2, 6
	for _, sample := range []Sample{ringWasFull, otherThread} {
		if got := unwindWhole(space, sample); !got.Stack.Cut || len(got.Stack.Frames) != 2 {
			t.Errorf("thread %d with %d chunks has %#x", sample.TID, sample.Chunks, offsetsOf(got))
		}
	}
}
