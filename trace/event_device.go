package trace

import "qtrace/internal/fields"

// Device describes an RDMA device before the first buffer that names it.
type Device struct {
	Header
	Name   string
	Driver string
	Node   int // NUMA node; -1 if unknown
}

func (e *Device) describe(l *fields.List) string {
	l.Text("name", e.Name)
	l.Text("driver", e.Driver)
	l.Number("node", e.Node)
	return "device"
}

func (e *Device) code(c *codec) {
	c.texts(&e.Name, &e.Driver)
	integers(c, &e.Node)
	c.endOfFormat1()
}
