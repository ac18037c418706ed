package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"qtrace/probes"
)

// outputFile is opened before the work, so that a bad path shows at once, and
// is emptied only by the first write, so that a failed command loses nothing.
type outputFile struct {
	file     *os.File
	borrowed bool // standard output or error
	created  bool
	written  bool
}

// createOutput opens path. A new file is for its owner's eyes alone, and under
// sudo that is the invoking user.
func createOutput(path string) (*outputFile, error) {
	if path == "-" {
		return &outputFile{file: os.Stdout, borrowed: true}, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	created := err == nil
	if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w; choose another path", path, errors.Unwrap(err))
	}
	if uid, gid, ok := sudoUser(); ok && created {
		_ = file.Chown(uid, gid) // some file systems have no owners, and the file is of use all the same
	}
	return &outputFile{file: file, created: created}, nil
}

func sudoUser() (uid, gid int, ok bool) {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	return uid, gid, uidErr == nil && gidErr == nil && os.Geteuid() == 0
}

func (o *outputFile) Write(data []byte) (int, error) {
	if !o.written && !o.borrowed {
		if err := o.rewind(); err != nil {
			return 0, err
		}
	}
	o.written = true
	return o.file.Write(data)
}

// rewind empties a regular file, but not one that a shell opened and named /dev/stdout.
func (o *outputFile) rewind() error {
	for _, standard := range []*os.File{os.Stdout, os.Stderr} {
		if sameFile(o.file, standard) {
			err := o.file.Close()
			o.file, o.borrowed = standard, true
			return err
		}
	}
	if info, err := o.file.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	return o.file.Truncate(0)
}

// Close removes a file that was created for nothing. It may be called again.
func (o *outputFile) Close() error {
	if o.borrowed {
		return nil
	}
	o.borrowed = true
	if o.created && !o.written {
		_ = os.Remove(o.file.Name()) // an empty file does no harm
	}
	return o.file.Close()
}

// sameFile reports whether two descriptors are of one regular file.
func sameFile(a, b *os.File) bool {
	first, firstErr := a.Stat()
	second, secondErr := b.Stat()
	return firstErr == nil && secondErr == nil && first.Mode().IsRegular() && os.SameFile(first, second)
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
