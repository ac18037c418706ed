package inguest

import (
	"fmt"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

func TestRecordingsInTheGuest(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("ringwriter")

	g.Sub("full disk", func(t *testing.T, g *harness.Guest) {
		g.Run("mkdir /tmp/small && mount -t tmpfs -o size=8k none /tmp/small")
		g.Undo("umount /tmp/small && rmdir /tmp/small")
		ring := g.Start("exec ringwriter -i -p 20000")
		ring.Await("ready")
		tracer := g.Start(fmt.Sprintf("exec qtrace attach -p %d --record /tmp/small/ring.qt --format json", ring.PID()))
		tracer.Await("tracing")
		ring.Input("10\n")
		harness.Eventually(t, func() error {
			return harness.Match(g.Try("qtrace report /tmp/small/ring.qt").Stdout, "10 faults in the data path")
		})
		ring.Input("19990\n")
		ring.CloseInput()
		result := tracer.Wait()
		harness.Must(t, harness.Match(result.Stderr, "write the recording: .*no space left"))
		if live := harness.ParseReport(t, []byte(result.Stdout)); result.Status != 1 || live.Datapath("sq") != 20000 {
			t.Errorf("want status 1 and the whole live report, got %s", result)
		}
		if kept := harness.ParseReport(t, []byte(g.Run("qtrace report /tmp/small/ring.qt --format json").Stdout)); kept.Complete || kept.Datapath("sq") < 10 {
			t.Errorf("want an incomplete report with the first faults:\n%s", kept.Raw)
		}
	})

	g.Sub("sudo", func(t *testing.T, g *harness.Guest) {
		need.Program(t, "sudo")
		g.Run("mkdir -m 777 /tmp/home && mount -t tmpfs -o mode=755 none /etc/sudoers.d && echo 'nobody ALL=NOPASSWD: ALL' >/etc/sudoers.d/nobody")
		g.Undo("umount /etc/sudoers.d; rm -r /tmp/home")
		result := g.Run(`cd /tmp/home && setpriv --reuid nobody --regid nogroup --clear-groups sh -ec "umask 0
			sudo $(command -v qtrace) run --record ring.qt -o ring.txt -- $(command -v ringwriter)
			stat -c '%n %a %U:%G' ring.*; qtrace report ring.qt"`)
		harness.Must(t, harness.Match(result.Stdout, "^ring.qt 600 nobody:nogroup$", "^ring.txt 600 nobody:nogroup$", "(^|; )64 faults in the data path"))
	})
}
