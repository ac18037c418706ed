// Package providers has what rules must know of the user-space providers, in
// one file for each. No event carries these facts, and old recordings need them too.
package providers

import "qtrace/report"

// Provider is what is particular to one provider. The zero value is the usual case.
type Provider struct {
	Driver string // as the kernel names it
	// RingUnit is set if the provider rounds its rings up to this many bytes
	// whatever the page size, so that other data can follow a ring in its page.
	RingUnit uint64
	// RecordEndsAllocation is set if the provider puts a doorbell record after a queue's rings, and does not round up after it.
	RecordEndsAllocation bool
	// PopulatesFrom is the first rdma-core in which the provider maps its rings with MAP_POPULATE, or 0.
	PopulatesFrom int
	// A provider usually takes its wrid arrays from malloc and clears nothing.
	// ClearsWRIDFrom is the first rdma-core in which it adds a memset, or 0.
	ClearsWRIDFrom int
	CallocsWRID    bool
	// SendArrays and ReceiveArrays are the wrid arrays of a QP, in the order in which a trace names them.
	SendArrays, ReceiveArrays []report.Role
}

// All lists the providers that differ from the usual case.
var All = []Provider{erdma, hns, irdma, mlx5}

// Of returns the provider of a driver.
func Of(driver string) Provider {
	for _, p := range All {
		if p.Driver == driver {
			return p
		}
	}
	return Provider{Driver: driver}
}
