package harness

import (
	"fmt"
	"strconv"
	"strings"
)

// Target is a workload that reads commands and answers as strain does.
type Target struct {
	Job
	Machine Machine
	ID      int // its process id, as it sees it
	tag     int
}

// StartTarget runs a script that starts such a workload, under qtrace or not.
func (m Machine) StartTarget(script string) *Target {
	m.T.Helper()
	w := &Target{Job: m.Start(script), Machine: m}
	w.ID = w.answer()
	return w
}

// Do has the workload carry out a command, and returns its count.
func (w *Target) Do(format string, args ...any) int {
	w.Machine.T.Helper()
	w.tag++
	w.Input(fmt.Sprintf("%d %s\n", w.tag, fmt.Sprintf(format, args...)))
	return w.answer()
}

func (w *Target) answer() int {
	w.Machine.T.Helper()
	end := fmt.Sprintf(" #%d\n", w.tag)
	before, _, _ := strings.Cut(w.Await(end).Stdout, end)
	count, err := strconv.Atoi(before[strings.LastIndex(before, "\n")+1:])
	Must(w.Machine.T, err)
	return count
}

// KernelFaults is the kernel's count for all the workload's threads, past and present.
func (w *Target) KernelFaults() int {
	w.Machine.T.Helper()
	var minor, major int
	_, err := fmt.Sscan(w.Machine.Run(fmt.Sprintf("read -r -a stat </proc/%d/stat; echo ${stat[9]} ${stat[11]}", w.ID)), &minor, &major)
	Must(w.Machine.T, err)
	return minor + major
}

// Finish ends a workload, and with it any `qtrace run` around it.
func (w *Target) Finish(status int) {
	w.Machine.T.Helper()
	w.CloseInput()
	if result := w.Wait(); result.Status != status {
		w.Machine.T.Fatalf("want status %d, got %s", status, result)
	}
}
