package kernel

import (
	"os"

	"qtrace/internal/forkcopy"
	"qtrace/trace"
)

// CopiesPinnedPages says whether fork gives the child its own copy of all pinned
// pages and, if not, whether it does for those outside hugetlb.
func (k *Kernel) CopiesPinnedPages() (all trace.Answer, small bool) {
	// Only the code that copies small pages uses this field.
	_, small = k.offsetOf("mm_struct", "write_protect_seq")
	// Asking would load the RDMA core.
	if _, err := os.Stat("/sys/class/infiniband"); err == nil {
		if copies, answered := forkcopy.Ask(); copies {
			return trace.Yes, false
		} else if answered {
			return trace.No, small
		}
	}
	// This field became a flag after hugetlb had learnt to copy too.
	_, early := k.offsetOf("mm_struct", "has_pinned")
	if !small || early {
		return trace.No, small
	}
	return trace.Yes, false
}
