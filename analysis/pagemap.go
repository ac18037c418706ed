package analysis

import "math/bits"

const maxCells = 128

// cellSet has a bit for each cell of a [PageMap].
type cellSet [maxCells / 64]uint64

func (s *cellSet) add(cell uint64) { s[cell/64] |= 1 << (cell % 64) }

func (s *cellSet) has(cell uint64) bool { return s[cell/64]>>(cell%64)&1 != 0 }

// cellShift is the logarithm of the bytes in a cell, which spares each fault a division.
func (a *Analyzer) cellShift(b *buffer) int {
	return bits.Len64((b.End-1-b.Start&^(a.pageSize-1))/maxCells | (a.pageSize - 1))
}

func (a *Analyzer) cellOf(b *buffer, address uint64) uint64 {
	return min(maxCells-1, (address-b.Start&^(a.pageSize-1))>>a.cellShift(b))
}

func (a *Analyzer) pageMap(b *buffer) *PageMap {
	cpu, datapath := b.faults()
	if !b.id.Kind.IsQueue() || cpu.setup+datapath.faults == 0 {
		return nil
	}
	cells := make([]byte, a.cellOf(b, b.End-1)+1)
	for i := range cells {
		switch cell := uint64(i); {
		case datapath.cells.has(cell):
			cells[i] = 'd'
		case cpu.setupCells.has(cell):
			cells[i] = 's'
		default:
			cells[i] = '.'
		}
	}
	return &PageMap{CellBytes: 1 << a.cellShift(b), Cells: string(cells)}
}
