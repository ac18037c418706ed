package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Attachment is a `qtrace attach`.
type Attachment struct {
	Job
	Machine Machine
	File    string
}

// Attach returns once the tracer says that it traces. prefix comes before the word qtrace.
func (m Machine) Attach(prefix, flags string, pid int) Attachment {
	m.T.Helper()
	w := m.StartAttach(prefix, flags, pid)
	w.Await("tracing")
	return w
}

// StartAttach is Attach without the wait.
func (m Machine) StartAttach(prefix, flags string, pid int) Attachment {
	m.T.Helper()
	file, err := os.CreateTemp(m.Dir, "*.json")
	Must(m.T, err)
	Must(m.T, file.Chmod(0o666))
	Must(m.T, file.Close())
	name := filepath.Base(file.Name())
	return Attachment{m.Start(fmt.Sprintf("exec %s qtrace attach -p %d --format json %s >%s", prefix, pid, flags, name)), m, name}
}

// Stop interrupts the tracer, which must end with the status.
func (w Attachment) Stop(status int) *Report {
	w.Machine.T.Helper()
	w.Signal(syscall.SIGINT)
	return w.Ended(status)
}

// Ended waits for the tracer to end with the status, and returns its report.
func (w Attachment) Ended(status int) *Report {
	w.Machine.T.Helper()
	if result := w.Wait(); result.Status != status {
		w.Machine.T.Fatalf("attach: want status %d, got %s", status, result)
	}
	return w.Machine.Report(w.File)
}
