package onhost

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// underFileLimits gives the command line of each program that announces under a limit on file size.
func underFileLimits(t *testing.T, test func(t *testing.T, limit int, command ...string)) {
	for _, program := range []string{harness.Workload(t, "filelimit"), harness.GoProgram(t, "qtrace/test/workloads/filelimit-go")} {
		for _, c := range []struct{ limit, early int }{{32 << 10, 0}, {5000, 0}, {1, 0}, {0, 0}, {512, 1000}, {0, 1000}} {
			t.Run(fmt.Sprintf("%s/%d bytes after %d buffers", filepath.Base(program), c.limit, c.early), func(t *testing.T) {
				test(t, c.limit, program, strconv.Itoa(c.limit), strconv.Itoa(c.early))
			})
		}
	}
}

func TestAnnouncingSurvivesALimitOnFileSize(t *testing.T) {
	underFileLimits(t, func(t *testing.T, limit int, command ...string) {
		stdout, _ := harness.Run(t, 0, command[0], command[1:]...)
		pool := "<nil>"
		if limit < os.Getpagesize() {
			pool = `.*ulimit -f.*`
		}
		harness.Must(t, harness.Match(stdout, `\A(pool: `+pool+`\n)?ready\nfaults \d+\n\z`))
	})
}

func checkFileLimit(t *testing.T, report *harness.Report) {
	t.Helper()
	report.RequireComplete(t)
	harness.Equal(t, "doorbells", 4000, report.Count("doorbell"))
	harness.Equal(t, "faults on the queue", 32, report.Datapath("sq"))
}

func TestBuffersAreNamedUnderALimitOnFileSize(t *testing.T) {
	need.Root(t)
	underFileLimits(t, func(t *testing.T, limit int, command ...string) {
		program := harness.Start(t, command[0], command[1:]...)
		program.Await(`(ready)`)
		path := filepath.Join(t.TempDir(), "report.json")
		tracer := harness.Start(t, harness.Qtrace(t), "attach", "-p", program.ID(), "--format", "json", "-o", path)
		tracer.Await(`(tracing)`)
		harness.Must(t, program.Input.Close())
		harness.Must(t, program.Wait())
		harness.Must(t, tracer.Wait())
		data, err := os.ReadFile(path)
		harness.Must(t, err)
		checkFileLimit(t, harness.ParseReport(t, data))

		if limit == 0 {
			_, stderr := harness.Run(t, 0, harness.Qtrace(t), append([]string{"run", "--format", "json", "--"}, command...)...)
			checkFileLimit(t, harness.ParseReport(t, []byte(stderr)))
		}
	})
}
