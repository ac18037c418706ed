package onhost

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"qtrace/test/harness"
)

func TestASecondWriterOfAFileIsRefused(t *testing.T) {
	m := harness.Host(t)
	m.Run("qtrace run --record old.qt -- true")
	first := m.StartTarget(harness.RunToReport + "--record trace.qt -- strain")
	faults := first.Do("touch 100")
	m.Run("ln trace.qt hard; ln -s report.json soft; until [ -s trace.qt ]; do sleep 0.01; done")
	for command, status := range map[string]int{
		"run --record trace.qt -- touch ran":        125,
		"run -o new --record hard -- touch ran":     125,
		"run -o soft -- touch ran":                  125,
		fmt.Sprint("attach -o hard -p ", first.ID):  1,
		fmt.Sprint("ls --record soft -p", first.ID): 1,
		"report old.qt -o ./trace.qt":               1,
		"diff old.qt old.qt -o report.json":         1,
		"verify -o hard lazy":                       1,
		"doctor -o soft":                            1,
	} {
		result := m.Start("qtrace " + command).Wait()
		if result.Status != status || !strings.Contains(result.Stderr, "another qtrace is writing it") {
			t.Errorf("%s: want status %d, got %s", command, status, result)
		}
	}
	m.Run("qtrace run -o /dev/null --record /dev/null -- qtrace ls -o /dev/null -p $$")
	m.Run("flock other qtrace report old.qt -o other")
	first.Finish(0)
	r := m.Report(harness.ReportFile)
	r.RequireExact(faults, "sq")
	harness.RequireSameReplay(t, filepath.Join(m.Dir, "trace.qt"), r.Raw, "")
	harness.Equal(t, "the folder", "hard old.qt other report.json soft trace.qt\n", m.Run("echo *"))
}

func TestTheCommandDoesNotKeepTheLock(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("qtrace run -o report.json --record trace.qt -- strain <&0 & echo $! >tracer; wait; echo killed")
	m.Run("until [ -s tracer ]; do sleep 0.01; done; kill -KILL $(cat tracer)")
	w.Await("killed")
	m.Run("qtrace run -o report.json --record trace.qt -- true")
	if w.Do("touch 5") == 0 {
		t.Error("the first command did not live on")
	}
}

func TestAnOutputIsNoOtherFileOfTheSameCommand(t *testing.T) {
	m := harness.Host(t)
	m.Run("qtrace run --record a.qt -- true; ln a.qt hard; ln -s a.qt soft; cp /bin/true app; sha256sum a.qt app >sums")
	for command, text := range map[string]string{
		"run -o hard --record soft -- touch ran": "a file of its own",
		"run --record log -- touch ran 2>log":    "",
		"report a.qt -o hard":                    "both read and written",
		"report . -o soft":                       "both read and written",
		"report - -o soft <a.qt":                 "standard input is both read and written",
		"diff soft soft -o a.qt":                 "both read and written",
		"run -o a.qt -- touch ran <hard":         "standard input is both read and written",
		"run --record app -- ./app":              "give --record another file",
	} {
		if result := m.Start("qtrace " + command).Wait(); result.Status != 2 || !strings.Contains(result.Stderr, text) {
			t.Errorf("%s: want status 2 and %q, got %s", command, text, result)
		}
	}
	m.Run("sha256sum -c sums && [ ! -e ran ]")
}

// fullPipe makes the FIFO "full", which has a reader and no room. It returns that
// reader, and the number of bytes that fill it.
func fullPipe(t *testing.T, m harness.Machine) (reader *os.File, filled int) {
	t.Helper()
	path := filepath.Join(m.Dir, "full")
	harness.Must(t, syscall.Mkfifo(path, 0o600))
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	harness.Must(t, err)
	t.Cleanup(func() { _ = reader.Close() })
	writer, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	harness.Must(t, err)
	for {
		n, err := unix.Write(writer, make([]byte, 4096))
		if errors.Is(err, unix.EAGAIN) {
			harness.Must(t, unix.Close(writer))
			return reader, filled
		}
		harness.Must(t, err)
		filled += n
	}
}

func TestAReaderThatStoppedHoldsNothingUp(t *testing.T) {
	const lostLines = `the reader of --events stopped reading, and lost the last \d+ lines`
	for _, c := range []struct {
		command string
		signal  syscall.Signal
		status  int
		message string
	}{
		{"attach --duration 100ms --events -o out >full", 0, 0, lostLines},
		{"attach --events -o out >full", syscall.SIGTERM, 0, lostLines},
		{"attach --events >full", syscall.SIGINT, 1, lostLines + `(?s).*write the report: its reader stopped`},
		{"attach --duration 100ms --format jsonl >full", 0, 1, `the reader of --format jsonl stopped reading, and lost the last \d+ lines`},
		{"attach --record full -o out", syscall.SIGTERM, 1, `the reader of the recording stopped reading, and lost the last [\d.]+ (Ki)?B`},
		{"attach --duration 100ms --events >full 2>&1", 0, 1, ""},
		{"attach --duration 100ms -o out 2>full", 0, 0, ""},
		{"top --duration 100ms >full", 0, 1, "write the table: its reader stopped"},
		{"serve --listen 127.0.0.1:0 --duration 100ms 2>full", 0, 0, ""},
	} {
		t.Run(c.command, func(t *testing.T) {
			t.Parallel()
			m := harness.Host(t)
			fullPipe(t, m)
			w := m.StartTarget("exec strain")
			job := m.Start(fmt.Sprintf("exec qtrace %s -p %d", c.command, w.ID))
			if c.signal != 0 {
				job.Await("tracing")
				job.Signal(c.signal)
			}
			if result := job.Wait(); result.Status != c.status || !regexp.MustCompile(c.message).MatchString(result.Stderr) {
				t.Errorf("want status %d and %q, got %s", c.status, c.message, result)
			}
			if strings.Contains(c.command, "-o out") {
				m.Run("grep 'no queue faulted' out")
			}
		})
	}
}

// Where standard error is what nobody reads, only the report can tell of the loss.
func TestRunEndsThoughNobodyReadsItsEvents(t *testing.T) {
	m := harness.Host(t)
	fullPipe(t, m)
	w := m.StartTarget(harness.RunToReport + "--events -- strain 2>full")
	faults := w.Do("touch 100")
	w.Signal(syscall.SIGTERM)
	harness.Equal(t, "the status", 128+int(syscall.SIGTERM), w.Wait().Status)
	r := m.Report(harness.ReportFile)
	if r.Datapath("sq") != faults || !harness.Mentions(r.Warnings, "the reader of --events stopped reading") {
		t.Errorf("%d faults of %d, and the warnings %q", r.Datapath("sq"), faults, r.Warnings)
	}
}

// A pager stops reading too. Until qtrace is told to end it waits, without its probes.
func TestAReaderThatPausedGetsEverything(t *testing.T) {
	m := harness.Host(t)
	reader, filled := fullPipe(t, m)
	w := m.StartTarget("exec strain")
	job := m.Start(fmt.Sprintf("exec qtrace attach --format jsonl -p %d >full", w.ID))
	job.Await("tracing")
	attached := func() bool {
		return regexp.MustCompile(`bpf|perf_event`).MatchString(m.Run(fmt.Sprintf("ls -l /proc/%d/fd/ || true", job.PID())))
	}
	harness.Equal(t, "attached while it traces", true, attached())
	faults := w.Do("touch 100")
	w.Finish(0)
	harness.Eventually(t, func() error {
		if attached() {
			return errors.New("qtrace still holds its probes")
		}
		return nil
	})
	text, err := io.ReadAll(reader)
	harness.Must(t, err)
	harness.Equal(t, "faults on the ring", faults, bytes.Count(text[filled:], []byte(`"kind":"sq","phase":"datapath"`)))
	harness.Equal(t, "the status", 0, job.Wait().Status)
}
