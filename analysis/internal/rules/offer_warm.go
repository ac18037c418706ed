package rules

import (
	"regexp"
	"strconv"
	"strings"

	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

// plainName matches the names of processes that can be pasted into a shell as they are.
var plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:+-]*$`)

// offerWarm returns the start of a fix: a command that warms a buffer like this one in the processes
// with these ids, which are all called comm. It is "" where warming would not help, or has been tried.
func offerWarm(l *ledger.Ledger, id *report.Identity, reason ledger.Reason, comm string, pids ...int) string {
	const mostPIDs = 4
	if id == nil || id.Kind == trace.KindUAR || reason == ledger.ReasonNUMABalancing || l.Warmed() {
		return ""
	}
	var live []string
	for _, pid := range pids {
		if p := l.Process(pid); p != nil && p.Live() && p.Comm == comm {
			live = append(live, strconv.Itoa(pid))
		}
	}
	command := "sudo qtrace warm -p " + strings.Join(live, ",")
	if len(live) == 0 || len(live) > mostPIDs {
		command = "sudo qtrace warm -p PID"
		if plainName.MatchString(comm) {
			command = "sudo qtrace warm --name " + comm
		}
	}
	switch {
	case id.Kind == trace.KindMR:
		command += " --kind mr"
	case id.Kind == trace.KindDEVX || id.Kind == trace.KindQueue && id.Object == trace.ObjectDEVX:
		command += " --kind devx"
	}
	otherwise := ""
	switch {
	case len(live) == 0:
		otherwise = ", or run --warm,"
	case reason == ledger.ReasonForked:
		otherwise = ", or attach --warm if it forks again,"
	}
	return "`" + command + "`" + otherwise + report.ForNow
}
