package analysis

const maxCells = 128

// cellSet has a bit for each cell of a [PageMap].
type cellSet [maxCells / 64]uint64

func (s *cellSet) add(cell uint64) { s[cell/64] |= 1 << (cell % 64) }

func (s *cellSet) has(cell uint64) bool { return s[cell/64]>>(cell%64)&1 != 0 }

func (a *Analyzer) cellBytes(b *buffer) uint64 {
	return max(a.pageSize, (a.pages(b.Range).Bytes()/maxCells+a.pageSize-1)&^(a.pageSize-1))
}

func (a *Analyzer) cellOf(b *buffer, address uint64) uint64 {
	return min(maxCells-1, (address-b.Start&^(a.pageSize-1))/a.cellBytes(b))
}

func (a *Analyzer) pageMap(b *buffer) *PageMap {
	if b.cpu == nil || !b.id.Kind.IsQueue() || b.cpu.setup+b.cpu.datapath == 0 {
		return nil
	}
	cells := make([]byte, a.cellOf(b, b.End-1)+1)
	for i := range cells {
		switch cell := uint64(i); {
		case b.cpu.inDatapath.has(cell):
			cells[i] = 'd'
		case b.cpu.inSetup.has(cell):
			cells[i] = 's'
		default:
			cells[i] = '.'
		}
	}
	return &PageMap{CellBytes: a.cellBytes(b), Cells: string(cells)}
}
