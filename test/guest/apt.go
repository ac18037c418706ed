package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// apt is the options that point apt at private package lists. It then needs no
// root, and serves a foreign architecture without the host's dpkg knowing.
type apt []string

func openApt(arch string) (apt, error) {
	options := func(dir string) apt {
		return apt{
			"-o", "Dir::State=" + dir, "-o", "Dir::State::status=" + filepath.Join(dir, "status"),
			"-o", "Dir::Cache=" + dir, "-o", "APT::Architecture=" + arch, "-o", "APT::Architectures=" + arch,
			"-o", "APT::Sandbox::User=root", "-o", "Acquire::Languages=none",
		}
	}
	// Mirrors drop superseded kernels, so lists serve for one day only.
	name := "apt/" + arch + "-" + time.Now().UTC().Format(time.DateOnly)
	dir, err := cached(name, "fetching Debian's "+arch+" package lists", func(dir string) error {
		for _, sub := range []string{"lists/partial", "archives/partial"} {
			if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
				return err
			}
		}
		if err := os.WriteFile(filepath.Join(dir, "status"), nil, 0o644); err != nil {
			return err
		}
		return run("", "apt-get", append(options(dir), "-qq", "update")...)
	})
	return options(dir), err
}

// depends lists the direct dependencies of a package that start with a prefix.
func (a apt) depends(pkg string, prefixes ...string) ([]string, error) {
	out, err := output("", "apt-cache", append(a, "depends", pkg)...)
	var found []string
	for line := range strings.Lines(out) {
		name, ok := strings.CutPrefix(strings.TrimSpace(line), "Depends: ")
		for _, prefix := range prefixes {
			if ok && strings.HasPrefix(name, prefix) {
				found = append(found, name)
			}
		}
	}
	if len(found) == 0 {
		if err != nil {
			return nil, fmt.Errorf("the Debian 12 package %s is %w: %w", pkg, ErrUnavailable, err)
		}
		return nil, fmt.Errorf("the Debian 12 package %s is %w", pkg, ErrUnavailable)
	}
	return found, nil
}

// unpack downloads packages and extracts them into dir, less the paths that
// match a pattern in skip.
func (a apt) unpack(dir string, packages []string, skip ...string) error {
	if err := run(dir, "apt-get", append(append(a, "-qq", "download"), packages...)...); err != nil {
		return err
	}
	script := `for deb in *.deb; do dpkg --fsys-tarfile "$deb" | tar -x --keep-directory-symlink "$@"; rm "$deb"; done`
	args := []string{"-euo", "pipefail", "-c", script, "unpack"}
	for _, pattern := range skip {
		args = append(args, "--exclude="+pattern)
	}
	return run(dir, "bash", args...)
}
