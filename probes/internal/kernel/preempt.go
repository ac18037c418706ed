package kernel

import (
	"os"
	"strings"
)

// mayPreempt reports whether a thread may be preempted inside the kernel.
func mayPreempt() bool {
	read := func(path string) string {
		text, _ := os.ReadFile(path) // the next one then decides
		return string(text)
	}
	return preempts(read("/sys/kernel/debug/sched/preempt"), read("/proc/cmdline"), read("/proc/sys/kernel/version"))
}

// preempts errs towards yes. Only debugfs has the model that is in force, if the kernel lets it be chosen.
func preempts(models, commandLine, version string) bool {
	var model string
	if _, chosen, ok := strings.Cut(models, "("); ok {
		model, _, _ = strings.Cut(chosen, ")")
	} else if strings.Contains(version, "PREEMPT_DYNAMIC") {
		forKernel, _, _ := strings.Cut(commandLine, " -- ")
		for word := range strings.FieldsSeq(forKernel) {
			if value, ok := strings.CutPrefix(word, "preempt="); ok {
				model = value
			}
		}
	} else if version != "" && !strings.Contains(version, "PREEMPT") {
		return false
	}
	return model != "none" && model != "voluntary"
}
