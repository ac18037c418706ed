package top

import (
	"testing"
	"time"

	"qtrace/internal/tracetest"
	"qtrace/trace"
)

func TestWorkloadsStandUnderTheirProcesses(t *testing.T) {
	w := watch(tracetest.Lap{PID: 2, Name: "plain"})
	w.wanted.Pods = []string{"trainer"}
	w.shows(t, `^no process is in pod trainer; `)

	for event := range (tracetest.Lap{PID: 1, Name: "python", Faults: 9}).Live() {
		if process, ok := event.(*trace.Process); ok {
			process.Workload = trace.Workload{Namespace: "ml", Pod: "trainer", Container: "work\x1ber"}
		}
		w.Add(event)
	}
	w.after(time.Second)
	w.shows(t, `^9 faults`, cursor+`python 1 .*\n  in pod ml/trainer, container work[^\x1b]+er\n.* sq `)
	w.press(keyDown)
	w.shows(t, cursor+`plain 2 `)
	w.press(keyUp)
	w.press(keyEnter)
	w.shows(t, `^python 1: .*\nin pod ml/trainer`)
}
