package onhost

import (
	"fmt"
	"testing"

	"qtrace/test/harness"
)

func TestTheEndingOfAnOutputChoosesItsFormat(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("qtrace RUN -o live.json --record a.qt -- strain")
	faults := w.Do("touch 10")
	m.Run(fmt.Sprint("qtrace ls -o ls.JSON ", w.ID))
	w.Finish(0)
	m.Report("live.json").RequireExact(faults, "sq")
	harness.Equal(t, "the queues of ls", 1, len(m.Report("ls.JSON").OfKind("sq")))

	const text = afterAnyLoss + `\d+ faults in the data path`
	for _, c := range []struct{ command, file, content, hint string }{
		{"report a.qt", "r.html", `(?i)\A<!doctype html>`, `\A\z`},
		{"report a.qt", "r.jsonl", `\A\{"type":"start"`, `\A\z`},
		{"report a.qt --format text", "r.json", text, `\A\z`},
		{"report a.qt", "r.txt", text, `\A\z`},
		{"report a.qt", "r.md", text, "give --format markdown"},
		{"report a.qt", "r.qt", text, "--record FILE"},
		{"diff a.qt a.qt", "d.json", `\A\{`, `\A\z`},
		{"diff a.qt a.qt", "d.jsonl", "data-path faults stayed", "the formats of diff are"},
	} {
		harness.Must(t, harness.Match(m.Run("qtrace "+c.command+" -o "+c.file+" 2>&1"), c.hint))
		harness.Must(t, harness.Match(m.Run("cat "+c.file), c.content))
	}
}

func TestRunEndsItsCommandOnTime(t *testing.T) {
	m := harness.Host(t)
	// The pipe closes only when the shell's child has ended too.
	m.Run("set -o pipefail; qtrace run --duration 50ms -o r.json --record r.qt -- sh -c 'sleep 1000; touch ran' | cat; [ ! -e ran ]")
	m.Report("r.json").RequireComplete(t)
	harness.Must(t, harness.Match(m.Run("qtrace report r.qt --format json"), `"failure": ""`, `"command_status": -1`, "when the time was up"))

	if result := m.Start("qtrace run --duration 1h -- sh -c 'exit 7'").Wait(); result.Status != 7 {
		t.Errorf("a command that ends in time: %s", result)
	}
}
