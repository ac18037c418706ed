package onhost

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"qtrace/test/harness"
)

func TestSnapshotOfAFindingAndOfASignal(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	tracer := m.Attach("", "--record whole.qt --snapshots night/spikes --trigger datapath-fault --snapshot-interval 1h", w.PID())
	first := w.Do("touch 100")
	tracer.Await("_datapath-fault.qt: ")
	second := w.Do("touch 50")
	tracer.Await("no snapshot for datapath-fault")
	tracer.Signal(syscall.SIGUSR1)
	tracer.Await("_signal.qt: ")
	w.Do("touch 25")
	tracer.Stop(0)

	snapshots := m.Snapshots("night/spikes")
	if len(snapshots) != 2 {
		t.Fatalf("got %q", snapshots)
	}
	harness.RequireSameWindow(t, snapshots[1], filepath.Join(m.Dir, "whole.qt"))
	// On a machine that stalls for seconds, a part of the faults may lie outside a window.
	var span struct {
		Scope struct {
			From int64 `json:"from_ns"`
		}
	}
	for i, want := range []int{first, first + second} {
		r := harness.RequireSameWindow(t, snapshots[i], filepath.Join(m.Dir, "whole.qt"))
		if r.Decode(&span); i == 1 && span.Scope.From == 0 {
			r.RequireExact(want, "sq")
		} else if got := r.Datapath("sq"); got > want || got == 0 && i == 0 {
			t.Errorf("%s has %d of %d faults", snapshots[i], got, want)
		}
		if info, err := os.Stat(snapshots[i]); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("others may read a snapshot: %v, %v", info, err)
		}
	}
}

// The queue is named, and has faulted, more than 30 seconds before the snapshot begins.
func TestWideSnapshotOfALongTrace(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	tracer := m.Attach("", "--record whole.qt --snapshots spikes", w.PID())
	for began := time.Now(); time.Since(began) < 40*time.Second; time.Sleep(time.Second) {
		w.Do("touch 3")
	}
	tracer.Signal(syscall.SIGUSR1)
	tracer.Await("_signal.qt: ")
	whole := tracer.Stop(0).Datapath("sq")
	if got := harness.RequireSameWindow(t, m.Snapshots("spikes")[0], filepath.Join(m.Dir, "whole.qt")).Datapath("sq"); got == 0 || got >= whole {
		t.Errorf("the snapshot has %d of %d faults", got, whole)
	}
}

func TestServeGoesOnWhenTheDiskIsFull(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	serve := m.Start(fmt.Sprintf(`mkdir disk; exec unshare --mount bash -c 'mount -t tmpfs -o size=64k none disk; head -c 64k /dev/zero >disk/full
		exec qtrace serve -p %d --listen 127.0.0.1:0 --snapshots disk --trigger 1ns --snapshot-interval 0 --snapshot-count 1'`, w.PID()))
	url := regexp.MustCompile(`http://\S+`).FindString(serve.Await("/metrics").Stderr)
	disk := fmt.Sprintf("/proc/%d/cwd/disk", serve.PID())
	hasMetrics := func(patterns ...string) {
		harness.Eventually(t, func() error {
			response, err := http.Get(url)
			harness.Must(t, err)
			defer func() { _ = response.Body.Close() }()
			body, err := io.ReadAll(response.Body)
			harness.Must(t, err)
			return harness.Match(string(body), patterns...)
		})
	}
	const counter = `^qtrace_snapshots_total\{directory="/.*/disk",result=`

	faults := w.Do("touch 10")
	serve.Await("no space left on device")
	hasMetrics(counter+`"failed"\} [1-9]`, counter+`"written"\} 0`)
	harness.Equal(t, "the files", "full\n", m.Run("ls -A "+disk))

	m.Run("rm " + disk + "/full")
	faults += w.Do("touch 10")
	hasMetrics(counter+`"written"\} [1-9]`, fmt.Sprintf(`^qtrace_findings_total\{rule="datapath-fault",severity="warning"\} %d$`, faults))
	serve.Signal(syscall.SIGUSR1)
	hasMetrics(counter + `"written"\} [2-9]`)
	if files := strings.Fields(m.Run("ls " + disk)); len(files) > 1 {
		t.Errorf("--snapshot-count 1 has left %q", files)
	}
	serve.Signal(syscall.SIGTERM)
	harness.Equal(t, "the status", 0, serve.Wait().Status)
}

func TestBadSnapshotFlags(t *testing.T) {
	dir := t.TempDir()
	for flags, want := range map[string]string{
		"--trigger 2ms":                                  "give --snapshots DIR",
		"--snapshots " + dir + " --trigger slow":         `unknown trigger "slow"`,
		"--snapshots " + dir + " --snapshot-count 0":     "1 or more",
		"--snapshots " + dir + " --snapshot-size plenty": "not a size",
	} {
		_, stderr := harness.Run(t, 2, harness.Qtrace(t), append([]string{"attach", "-p", fmt.Sprint(os.Getpid())}, strings.Fields(flags)...)...)
		harness.Must(t, harness.Match(stderr, want))
	}
}
