package kernel

import (
	"os"
	"strings"

	"qtrace/trace"
)

func timesFaults(c Config) bool { return c.Latency }

func reclaimsByNode(c Config) bool { return c.Latency && isOn("/proc/sys/vm/zone_reclaim_mode") }

func balancesNUMA(Config) bool { return isOn("/proc/sys/kernel/numa_balancing") }

// isOn reads a sysctl that a kernel without its feature lacks.
func isOn(path string) bool {
	value, err := os.ReadFile(path)
	return err == nil && strings.TrimSpace(string(value)) != "0"
}

// loadSwitches has each thread that is covered from now on get an event for its context switches.
func (k *Kernel) loadSwitches(g *Group) GroupState {
	var err error
	if k.onSwitch, k.shared.SwitchProgram, err = k.loadWithID(g.perfProgram); err != nil {
		return GroupState{Group: g, Err: err}
	}
	// The kernel's software events are static hooks, as its tracepoints are.
	return GroupState{Group: g, Mechanism: trace.MechanismTracepoint}
}
