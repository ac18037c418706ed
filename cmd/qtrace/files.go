package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"qtrace/cmd/qtrace/internal/outfile"
	"qtrace/internal/layout"
	"qtrace/probes"
)

// outputs is all that this process writes.
var outputs outfile.Set

func createOutput(path string) (*outfile.File, error) {
	file, err := outputs.Create(path)
	switch {
	case err == nil:
		return file, nil
	case errors.Is(err, outfile.ErrInUse):
		return nil, fmt.Errorf("%w; give each a file of its own", err)
	case errors.Is(err, outfile.ErrOpenTwice):
		return nil, sharedRecordingError(path)
	}
	return nil, fmt.Errorf("%w; choose another path", err)
}

func sharedRecordingError(path string) error {
	return usageErrorf("the recording needs a file of its own, not %s", path)
}

// checkNotInput refuses an output that would replace one of the inputs, where "-" is standard input.
func checkNotInput(out *outfile.File, flag string, inputs ...string) error {
	for _, path := range inputs {
		info, _ := os.Stat(path) // nil is the same as no file
		if path == "-" {
			path = "standard input"
			info, _ = os.Stdin.Stat()
		}
		if out.Is(info) {
			return usageErrorf("%s is both read and written; give %s another file", path, flag)
		}
	}
	return nil
}

// say writes a line to standard error, without waiting for its reader.
func say(line string) {
	stderr := outputs.Standard(os.Stderr)
	if !stderr.Full() {
		fmt.Fprintln(stderr.Background(), layout.Printable(line))
	}
}

// expandPath replaces %h with the host, %r with the rank in a job, %p with this process's id and %% with %.
func expandPath(path string) (string, error) {
	var expanded strings.Builder
	for rest := path; ; rest = rest[1:] {
		before, after, found := strings.Cut(rest, "%")
		expanded.WriteString(before)
		if rest = after; !found {
			return expanded.String(), nil
		}
		switch rest[:min(1, len(rest))] {
		case "h":
			host, err := os.Hostname()
			if err != nil {
				return "", fmt.Errorf("name this host: %w", err)
			}
			expanded.WriteString(host)
		case "r":
			expanded.WriteString(strconv.Itoa(max(probes.Rank(), 0)))
		case "p":
			expanded.WriteString(strconv.Itoa(os.Getpid()))
		case "%":
			expanded.WriteByte('%')
		default:
			return "", usageErrorf("%s: after %% must come h (host), r (rank), p (process id) or %%", path)
		}
	}
}
