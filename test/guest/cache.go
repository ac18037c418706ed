package guest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrUnavailable marks an error that comes from what this machine lacks, so
// that a test can skip on it.
var ErrUnavailable = errors.New("not available on this machine")

// cached returns the cache folder of the given name, after calling fill if no
// process has completed it yet. The folder is filled in place because kernel
// headers and conda prefixes record their own path.
func cached(name, doing string, fill func(dir string) error) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(base, "qtrace-lab", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock, err := os.OpenFile(dir+".lock", os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", dir, err)
	}

	done := filepath.Join(dir, ".complete")
	if _, err := os.Stat(done); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "guest: %s into %s\n", doing, dir)
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", fmt.Errorf("%s: %w", doing, err)
	}
	return dir, os.WriteFile(done, nil, 0o644)
}

// output runs a host program in dir, which it creates, and returns what the
// program printed.
func output(dir, program string, args ...string) (string, error) {
	path, err := lookPath(program)
	if err != nil {
		return "", err
	}
	if dir != "" {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
	}
	var stderr bytes.Buffer
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, stderr.Bytes())
	}
	return string(out), nil
}

func run(dir, program string, args ...string) error {
	_, err := output(dir, program, args...)
	return err
}

// lookPath also tries /usr/sbin, which Debian leaves off a user's PATH.
func lookPath(program string) (string, error) {
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w; docs/testing.md lists what the tests need", program, ErrUnavailable)
}

var checkout = sync.OnceValues(func() (string, error) {
	mod, err := output("", "go", "env", "GOMOD")
	if err != nil {
		return "", err
	}
	if mod = strings.TrimSpace(mod); filepath.Base(mod) != "go.mod" {
		return "", errors.New("the guest must be started from inside the qtrace checkout")
	}
	return filepath.Dir(mod), nil
})

// RDMACore returns the lib folder of conda-forge's build of an rdma-core
// version, such as "64.0", for use as LD_LIBRARY_PATH in an amd64 guest.
func RDMACore(version string) (string, error) {
	dir, err := cached("rdma-core-"+version, "fetching rdma-core "+version+" from conda-forge", func(dir string) error {
		return fromCondaForge(dir, "rdma-core="+version)
	})
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "lib"), nil
}

func fromCondaForge(dir, spec string) error {
	for _, installer := range []string{"micromamba", "mamba", "conda"} {
		if _, err := lookPath(installer); err == nil {
			return run("", installer, "create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge", spec)
		}
	}
	return fmt.Errorf("micromamba, mamba or conda is needed for that, and is %w", ErrUnavailable)
}

// Debian11RDMACore returns a value of LD_LIBRARY_PATH for rdma-core 33 in an amd64 guest.
func Debian11RDMACore() (string, error) {
	dir, err := cached("rdma-core-bullseye", "fetching Debian 11's rdma-core", func(dir string) error {
		lists, err := openSuite("bullseye", AMD64.CPU())
		if err != nil {
			return err
		}
		return lists.unpack(dir, []string{"libibverbs1", "ibverbs-providers"})
	})
	lib := filepath.Join(dir, "usr/lib/x86_64-linux-gnu")
	return lib + ":" + lib + "/libibverbs", err
}

// FillCache fetches and builds what most tests need, and goes on past a
// part that it cannot get.
func FillCache() error {
	parts := []func() error{
		func() error {
			_, before := RDMACore("63.1")
			_, after := RDMACore("64.0")
			return cmp.Or(before, after)
		},
	}
	for _, series := range []Series{Linux61, Linux612} {
		parts = append(parts, func() error {
			kernel, err := FetchKernel(series, AMD64)
			if err == nil {
				_, err = kernel.Standin()
			}
			return err
		})
	}
	errs := make([]error, len(parts))
	var group sync.WaitGroup
	for i, part := range parts {
		group.Go(func() { errs[i] = part() })
	}
	group.Wait()
	return errors.Join(errs...)
}

// Quote makes one shell word of s.
func Quote(s string) string {
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
