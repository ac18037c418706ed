package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// apt is the options that point apt at private package lists. It then needs no
// root, and serves a foreign architecture without the host's dpkg knowing.
type apt []string

// openSuite has the lists of a release of Debian, from this machine's mirror. The suite "" has this machine's own sources.
func openSuite(suite, arch string) (apt, error) {
	options := func(dir string) apt {
		a := apt{
			"-o", "Dir::State=" + dir, "-o", "Dir::State::status=" + filepath.Join(dir, "status"),
			"-o", "Dir::Cache=" + dir, "-o", "APT::Architecture=" + arch, "-o", "APT::Architectures=" + arch,
			"-o", "APT::Sandbox::User=root", "-o", "Acquire::Languages=none",
		}
		if suite != "" {
			a = append(a, "-o", "Dir::Etc::SourceList="+filepath.Join(dir, "sources"), "-o", "Dir::Etc::SourceParts="+os.DevNull)
		}
		return slices.Clip(a)
	}
	// Mirrors drop superseded kernels, so lists serve for one day only.
	what := strings.TrimSpace(suite + " " + arch)
	name := "apt/" + strings.ReplaceAll(what, " ", "-") + "-" + time.Now().UTC().Format(time.DateOnly)
	dir, err := cached(name, "fetching Debian's "+what+" package lists", func(dir string) error {
		for _, sub := range []string{"lists/partial", "archives/partial"} {
			if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
				return err
			}
		}
		if err := os.WriteFile(filepath.Join(dir, "status"), nil, 0o644); err != nil {
			return err
		}
		if suite != "" {
			if err := writeSources(filepath.Join(dir, "sources"), suite); err != nil {
				return err
			}
		}
		return run("", "apt-get", append(options(dir), "-qq", "update")...)
	})
	return options(dir), err
}

func writeSources(path, suite string) error {
	release := "bookworm"
	if strings.HasSuffix(suite, "-security") {
		release += "-security" // a repository of its own
	}
	mirrors, err := output("", "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Release: "+release)
	if mirror, _, _ := strings.Cut(mirrors, "\n"); mirror != "" {
		return os.WriteFile(path, []byte("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "+mirror+" "+suite+" main\n"), 0o644)
	}
	return errors.Join(fmt.Errorf("a mirror of Debian is %w", ErrUnavailable), err)
}

// closure lists packages with all that they depend on.
func (a apt) closure(packages ...string) (all []string, err error) {
	plan, err := output("", "apt-get", slices.Concat(a, []string{"--simulate", "--no-install-recommends", "install"}, packages)...)
	for line := range strings.Lines(plan) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "Inst" {
			all = append(all, words[1])
		}
	}
	return all, err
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
			return nil, fmt.Errorf("the Debian package %s is %w: %w", pkg, ErrUnavailable, err)
		}
		return nil, fmt.Errorf("the Debian package %s is %w", pkg, ErrUnavailable)
	}
	return found, nil
}

// version returns the version of a package that apt would install.
func (a apt) version(pkg string) (string, error) {
	out, err := output("", "apt-cache", append(a, "--no-all-versions", "show", pkg)...)
	for line := range strings.Lines(out) {
		if version, ok := strings.CutPrefix(line, "Version: "); ok {
			return strings.TrimSpace(version), nil
		}
	}
	return "", errors.Join(fmt.Errorf("the Debian package %s is %w", pkg, ErrUnavailable), err)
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

// mergeUsr prepares a folder for packages, which hold their files under / or /usr depending on their age.
func mergeUsr(dir string) error {
	for _, name := range []string{"bin", "lib", "sbin"} {
		if err := os.MkdirAll(filepath.Join(dir, "usr", name), 0o755); err != nil {
			return err
		}
		if err := os.Symlink("usr/"+name, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
