package ledger

import (
	"math/bits"

	"qtrace/report"
)

const maxCells = 128

// cellSet has a bit for each cell of a [report.PageMap].
type cellSet [maxCells / 64]uint64

func (s *cellSet) add(cell uint64) { s[cell/64] |= 1 << (cell % 64) }

func (s *cellSet) has(cell uint64) bool { return s[cell/64]>>(cell%64)&1 != 0 }

// cellShift is the logarithm of the bytes in a cell, which saves each fault a division.
func (l *Ledger) cellShift(b *Buffer) int {
	return bits.Len64((b.End-1-b.Start&^(l.PageSize-1))/maxCells | (l.PageSize - 1))
}

func (l *Ledger) cellOf(b *Buffer, address uint64) uint64 {
	return min(maxCells-1, (address-b.Start&^(l.PageSize-1))>>l.cellShift(b))
}

func (l *Ledger) pageMap(b *Buffer, cpu *cpuFaults, datapath *datapathFaults) *report.PageMap {
	if !b.ID.Kind.IsQueue() || cpu.setup+datapath.faults == 0 {
		return nil
	}
	cells := make([]byte, l.cellOf(b, b.End-1)+1)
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
	return &report.PageMap{CellBytes: 1 << l.cellShift(b), Cells: string(cells)}
}
