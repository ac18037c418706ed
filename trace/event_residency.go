package trace

import "qtrace/internal/fields"

// Residency is the state of a buffer's pages. It is read for every live buffer
// when the trace ends, and soon after a buffer is named if it lasts that long.
type Residency struct {
	Header
	ID       BufferID
	Pages    uint64
	Resident uint64
	Cold     uint64 // will fault on the next write: absent or write-protected
	Huge     uint64 // of Resident, those that are part of a huge page
	Node     int    // NUMA node of the first resident page; -1 if unknown
	Final    bool   // read at the end of the trace
}

func (e *Residency) describe(l *fields.List) string {
	l.Buffer()
	l.Count("id", uint64(e.ID))
	l.Count("pages", e.Pages)
	l.Count("resident", e.Resident)
	l.Count("cold", e.Cold)
	l.Count("huge", e.Huge)
	l.Number("node", e.Node)
	l.Flag("final", e.Final)
	return "residency"
}

func (e *Residency) code(c *codec) {
	integers(c, &e.ID)
	integers(c, &e.Pages, &e.Resident, &e.Cold, &e.Huge)
	integers(c, &e.Node)
	c.flags(&e.Final)
	c.endOfFormat1()
}
