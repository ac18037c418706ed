package kernel

import "sync/atomic"

// A buffer takes the reader ten times as long as it takes a program to announce one. So in a burst of
// announcements, the reader first moves records from the ring to its own memory, where they wait their turn.
const (
	maxSpill   = 32 << 20
	spillPiece = 256 << 10
	// Only so much may be moved for each announcement, which keeps any other flood out.
	spillForEach = 4 << 10
)

// spill holds the records that the ring has given up and the reader has not got to, with their headers.
type spill struct {
	pieces [][]byte
	bytes  uint64
	credit int64
}

func isAnnouncement(entry []byte) bool {
	kind := Record(entry[headerBytes:]).Head().Type
	return kind == RecordOneSlot || kind == RecordAnnouncement
}

// makeRoom moves records to the spill, if the ring is filling and there is credit for them.
func (r *Ring) makeRoom() {
	s, end := &r.spill, atomic.LoadUint64(r.producer)
	s.credit = min(s.credit, spillPiece)
	if end-r.tail < r.size/8 {
		return
	}
	for r.tail < end && s.credit > 0 && s.bytes < min(maxSpill, 2*r.size) {
		entry := r.entry()
		if entry == nil {
			break
		}
		if last := len(s.pieces) - 1; last < 0 || cap(s.pieces[last])-len(s.pieces[last]) < len(entry) {
			s.pieces = append(s.pieces, make([]byte, 0, spillPiece))
		}
		last := &s.pieces[len(s.pieces)-1]
		*last = append(*last, entry...)
		r.tail, s.bytes, s.credit = r.tail+uint64(len(entry)), s.bytes+uint64(len(entry)), s.credit-int64(len(entry))
		if isAnnouncement(entry) {
			s.credit += spillForEach
		}
	}
}

// take removes the oldest entry.
func (s *spill) take() []byte {
	piece := s.pieces[0]
	entry := piece[:entryBytes(*As[uint32](piece))]
	if s.pieces[0] = piece[len(entry):]; len(s.pieces[0]) == 0 {
		s.pieces[0], s.pieces = nil, s.pieces[1:]
	}
	s.bytes -= uint64(len(entry))
	return entry
}
