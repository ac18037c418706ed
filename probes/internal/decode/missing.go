package decode

import (
	"fmt"
	"slices"
	"strings"

	"qtrace/probes/internal/kernel"
)

// SetGroups takes the state of the hook groups. One that is missing makes the
// trace incomplete: at once or, if it is for RDMA, when a process may use a device.
func (d *Decoder) SetGroups(groups []kernel.GroupState) {
	d.missing = slices.DeleteFunc(groups, func(g kernel.GroupState) bool { return g.Err == nil })
	for _, g := range d.missing {
		if g.Explains {
			d.Warn(whyUnseen(g, g.Sees))
		} else if !g.RDMA {
			d.reportMissing(g, g.Sees)
		}
	}
}

// reportMissingRDMA is for devices that a process may use.
func (d *Decoder) reportMissingRDMA(devices ...string) {
	for _, g := range d.missing {
		if g.RDMA && len(devices) > 0 {
			d.reportMissing(g, g.Sees+" on "+strings.Join(devices, ", "))
		}
	}
}

func (d *Decoder) reportMissing(g kernel.GroupState, unseen string) {
	d.Incomplete(whyUnseen(g, unseen))
}

func whyUnseen(g kernel.GroupState, unseen string) string {
	return fmt.Sprintf("%s cannot be seen, because the hook group %s is missing: %v", unseen, g.Name, g.Err)
}

func (d *Decoder) isMissing(group string) bool {
	return slices.ContainsFunc(d.missing, func(g kernel.GroupState) bool { return g.Name == group })
}
