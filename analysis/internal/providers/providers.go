// Package providers has what rules must know of the user-space providers, in
// one file for each. No event carries these facts, and old recordings need them too.
package providers

// Provider is what is particular to one provider. The zero value is the usual case.
type Provider struct {
	Driver string // as the kernel names it
	// RingUnit is set if the provider rounds its rings up to this many bytes
	// whatever the page size, so that other data can follow a ring in its page.
	RingUnit uint64
	// PopulatesFrom is the first rdma-core in which the provider maps its rings with MAP_POPULATE, or "".
	PopulatesFrom string
}

// All lists the providers that differ from the usual case.
var All = []Provider{erdma, hns}

// Of returns the provider of a driver.
func Of(driver string) Provider {
	for _, p := range All {
		if p.Driver == driver {
			return p
		}
	}
	return Provider{Driver: driver}
}
