package report

import (
	"time"

	"qtrace/internal/limits"
)

// Crash is a process that died of a fault or an abort, or that touched memory
// which was kept from it and handled the signal.
type Crash struct {
	Time     time.Time `json:"time"`
	Host     string    `json:"host"`
	PID      int       `json:"pid"`
	Comm     string    `json:"comm"`
	Parent   int       `json:"parent"`
	Signal   string    `json:"signal"` // such as "SIGSEGV"
	Address  Address   `json:"address"`
	Handled  bool      `json:"handled"` // the process had a handler
	CallSite string    `json:"call_site"`
	RDMA     bool      `json:"rdma"`  // the address was kept from it by DONTFORK or the driver
	Range    string    `json:"range"` // what lay there, or "not an RDMA range"
}

// CrashTotal returns the number of crashes, of which Crashes may list only the first.
func (r *Report) CrashTotal() uint64 { return max(r.CrashCount, uint64(len(r.Crashes))) }

func mergeCrashes(warnings *sharedRemarks) sectionMerger {
	var crashes []Crash
	var total uint64
	return sectionMerger{
		add: func(r *Report) {
			total += r.CrashTotal()
			if crashes = append(crashes, r.Crashes...); len(crashes) > limits.Crashes {
				crashes = crashes[:limits.Crashes]
				warnings.add("", limits.CrashesWarning)
			}
		},
		fill: func(merged *Report) { merged.Crashes, merged.CrashCount = listOf(crashes), total },
	}
}
