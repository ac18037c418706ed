package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// BuildWorkload compiles test/workloads/NAME.c or NAME.cc, or the Go package
// in the folder NAME, into dir and returns the program's path. A comment line
// " * build: FLAGS" in C or C++ adds compiler flags, such as a further library.
func BuildWorkload(name, dir string) (string, error) { return buildWorkload(name, dir, "") }

func buildWorkload(name, dir, compilerPrefix string, flags ...string) (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, filepath.Base(name))
	if _, err := os.Stat(filepath.Join(root, "test/workloads", name, "main.go")); err == nil {
		// The tag keeps a package that needs C libraries out of "go build ./...".
		return program, run(root, "go", "build", "-tags=workload", "-buildvcs=false", "-o", program, "./test/workloads/"+name)
	}
	for extension, compiler := range map[string]string{".c": "gcc", ".cc": "g++"} {
		source := filepath.Join(root, "test/workloads", name+extension)
		text, err := os.ReadFile(source)
		if os.IsNotExist(err) {
			continue
		} else if err != nil {
			return "", err
		}
		// Binding at load time keeps the dynamic linker's faults out of the first verb.
		args := []string{"-O2", "-g", "-Wall", "-Wextra", "-pthread", "-Wl,-z,now", "-Wl,--as-needed", "-o", program, source}
		for line := range strings.Lines(string(text)) {
			if flags, ok := strings.CutPrefix(strings.TrimLeft(line, "/* "), "build: "); ok {
				args = append(args, strings.Fields(flags)...)
			}
		}
		if strings.Contains(string(text), "ibv_") {
			args = append(args, "-libverbs")
		}
		return program, run(dir, compilerPrefix+compiler, append(args, flags...)...)
	}
	return "", fmt.Errorf("workload %s: no such .c file, .cc file or Go folder in test/workloads", name)
}
