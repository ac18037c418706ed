package test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"qtrace/internal/need"
)

// printed runs a program on this machine that must exit with the given status.
func printed(t testing.TB, status int, program string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%s: want status %d, got %v\n%s%s", cmd, status, err, &out, &errs)
	}
	return out.String(), errs.String()
}

// replayed returns what `qtrace report ARGS` prints.
func replayed(t testing.TB, args ...string) string {
	t.Helper()
	stdout, _ := printed(t, 0, qtraceBinary(t), append([]string{"report"}, args...)...)
	return stdout
}

var scopeFlag = regexp.MustCompile(`--(kind|verb)[ =](\S+)`)

// requireSameReplay checks that a recording gives, byte for byte, the JSON
// report that a live trace with these flags wrote.
func requireSameReplay(t testing.TB, recording string, live []byte, flags string) {
	t.Helper()
	args := []string{recording, "--format", "json"}
	for _, flag := range scopeFlag.FindAllStringSubmatch(flags, -1) {
		args = append(args, "--"+flag[1], flag[2])
	}
	if replay := replayed(t, args...); replay != string(live) {
		t.Errorf("replay differs from live (-live +replay):\n%s", cmp.Diff(string(live), replay))
	}
}

// ringTrace is a recorded run of ringwriter.
type ringTrace struct {
	recording, json string // paths
	report          *jsonReport
	faults          int // on the ring, by the workload's own count
}

func traceRingwriter(t *testing.T, args ...string) ringTrace {
	t.Helper()
	need.Root(t)
	dir := t.TempDir()
	r := ringTrace{recording: filepath.Join(dir, "ring.qt"), json: filepath.Join(dir, "ring.json")}
	stdout, _ := printed(t, 0, qtraceBinary(t), append([]string{
		"run", "--record", r.recording, "--format", "json", "-o", r.json, "--", workload(t, "ringwriter"),
	}, args...)...)
	_, err := fmt.Sscanf(stdout, "faults %d", &r.faults)
	must(t, err)
	live, err := os.ReadFile(r.json)
	must(t, err)
	requireSameReplay(t, r.recording, live, "")
	r.report = parseReport(t, live)
	r.report.requireComplete(t)
	return r
}

// eventually waits until check has no complaint. The limit only catches hangs.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// daemon is a program on this machine that is killed when the test ends.
type daemon struct {
	*exec.Cmd
	t     testing.TB
	input io.WriteCloser

	mu     sync.Mutex
	output []byte // standard output and error
	read   int    // how much of it await has consumed
}

func startDaemon(t testing.TB, program string, args ...string) *daemon {
	t.Helper()
	d := &daemon{Cmd: exec.CommandContext(t.Context(), program, args...), t: t}
	d.Stdout, d.Stderr, d.WaitDelay = d, d, time.Second
	var err error
	d.input, err = d.StdinPipe()
	must(t, err)
	must(t, d.Start())
	t.Cleanup(func() { _ = d.Wait() }) // the end of the test's context has killed it
	return d
}

func (d *daemon) Write(data []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.output = append(d.output, data...)
	return len(data), nil
}

// await waits for the next match of a pattern in the output, and returns its last group.
func (d *daemon) await(pattern string) (group string) {
	d.t.Helper()
	expression := regexp.MustCompile(pattern)
	eventually(d.t, func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		rest := d.output[d.read:]
		at := expression.FindSubmatchIndex(rest)
		if at == nil {
			return fmt.Errorf("%s never printed %q:\n%s", d.Cmd, pattern, d.output)
		}
		group = string(rest[at[len(at)-2]:at[len(at)-1]])
		d.read += at[1]
		return nil
	})
	return group
}

func (d *daemon) id() string { return strconv.Itoa(d.Process.Pid) }

// startRingwriter returns a workload whose queue exists and has not been written to.
func startRingwriter(t testing.TB, args ...string) *daemon {
	t.Helper()
	d := startDaemon(t, workload(t, "ringwriter"), append([]string{"-i", "-p", "256"}, args...)...)
	d.await("ready")
	return d
}

// writePages makes ringwriter take one fault on each of so many pages.
func (d *daemon) writePages(pages int) {
	d.t.Helper()
	_, err := fmt.Fprintln(d.input, pages)
	must(d.t, err)
	if faults := d.await(`faults (\d+)\n`); faults != strconv.Itoa(pages) {
		d.t.Fatalf("the workload took %s faults on %d pages", faults, pages)
	}
}

// lacking returns an error unless text matches every pattern.
func lacking(text string, patterns ...string) error {
	var missing []string
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			missing = append(missing, strconv.Quote(pattern))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return errors.New("no match for " + strings.Join(missing, ", ") + " in:\n" + text)
}
