package onhost

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"qtrace/internal/need"
	"qtrace/probes"
	"qtrace/test/harness"
	"qtrace/trace"
)

func TestRunThatIsStoppedEarlyIsIncomplete(t *testing.T) {
	harness.Workload(t, "announced")
	for _, signals := range []string{"TERM", "TERM INT", "HUP TERM"} {
		t.Run(signals, func(t *testing.T) {
			m := harness.Host(t)
			// The command waits for the end of its input, which comes when this script ends.
			m.Run(fmt.Sprintf(`mkfifo in out
				env --default-signal qtrace run --format json -o report.json --record run.qt -- env --ignore-signal announced stubborn <in >out 2>errors &
				exec 3>in 4<out; read ready <&4
				for signal in %s; do kill -$signal $!; done
				if wait $!; then exit 1; fi
				exec 3>&-; cat <&4`, signals))
			for _, r := range []*harness.Report{
				m.Report("report.json"), harness.ParseReport(t, []byte(harness.Replay(t, "--format", "json", m.Dir+"/run.qt"))),
			} {
				if r.Complete || !strings.Contains(string(r.Raw), "stopped before its command ended") {
					t.Errorf("the report does not say that the command lived on:\n%s", r.Raw)
				}
			}
		})
	}
}

// No thread is covered before its process is found, and the last of hundreds long after.
func TestSpanBeginsWhenEveryThreadIsCovered(t *testing.T) {
	need.Root(t)
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	w.Do("park 500")
	session, err := probes.Attach(probes.Options{Latency: true}, probes.Target{PIDs: []int{w.ID}})
	harness.Must(t, err)
	attached := time.Now()
	w.Do("touch 10")
	touched := time.Now()

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var start time.Time
	var latest, span time.Duration
	faults := 0
	harness.Must(t, session.Stream(ctx, func(event trace.Event) {
		at := event.Head().Time
		latest = max(latest, at)
		switch event := event.(type) {
		case *trace.Start:
			start = event.Wall
		case *trace.Process, *trace.Buffer:
			if at != 0 {
				t.Errorf("a %T from before the probes were live is %s into the trace", event, at)
			}
		case *trace.Fault:
			if wall := start.Add(at); wall.After(attached) && wall.Before(touched) {
				faults++
			}
		case *trace.Stop:
			span = at
		}
	}))
	if faults < 10 || latest != span || start.After(attached) {
		t.Errorf("%d faults have the right time; the trace began %s before Attach returned, and has an event at %s of %s",
			faults, attached.Sub(start), latest, span)
	}
}

func TestSpanOfARunBeginsWithItsCommand(t *testing.T) {
	need.Root(t)
	session, err := probes.Run(probes.Options{}, probes.Command{Args: []string{"true"}, Stdout: os.Stderr})
	harness.Must(t, err)
	returned := time.Now()
	var start time.Time
	var forked time.Duration
	harness.Must(t, session.Stream(t.Context(), func(event trace.Event) {
		switch event := event.(type) {
		case *trace.Start:
			start = event.Wall
		case *trace.Process:
			forked = event.Time
		}
	}))
	if forked <= 0 || start.Add(forked).After(returned) {
		t.Errorf("the command began %s into a trace that was %s old when Run returned", forked, returned.Sub(start))
	}
}
