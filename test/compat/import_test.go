package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"qtrace/internal/need"
)

func TestAllocImportsAsItsPageSays(t *testing.T) {
	need.Slow(t) // go mod tidy may download
	_, section, _ := strings.Cut(string(readFile(t, "../../docs/alloc.md")), "## Importing it")
	block := func(language string) string {
		_, rest, _ := strings.Cut(section, "```"+language+"\n")
		code, _, found := strings.Cut(rest, "```")
		if !found {
			t.Fatalf("the section has no %s block", language)
		}
		return code
	}
	checkout, err := filepath.Abs("../..")
	must(t, err)
	app := filepath.Join(t.TempDir(), "app")
	must(t, os.Mkdir(app, 0o755))
	must(t, os.Symlink(checkout, filepath.Join(app, "../qtrace")))
	must(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(block("go")), 0o644))

	var stderr strings.Builder
	shell := exec.Command("sh", "-ec", block("sh"))
	shell.Dir, shell.Stderr = app, &stderr
	if out, err := shell.Output(); err != nil || string(out) != "65536 bytes\n" {
		t.Fatalf("got %q, %v\n%s", out, err, &stderr)
	}
	if module := string(readFile(t, app, "go.mod")); strings.Contains(module, "ebpf") {
		t.Errorf("alloc brought in the tracer's modules:\n%s", module)
	}
}
