package guest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// headers returns the folder in which Kbuild builds modules for the kernel.
func (k *Kernel) headers() (string, error) {
	pkg := "linux-headers-" + k.Release
	dir, err := cached(k.cacheName("headers-"+k.Release), "fetching the headers of "+k.Release, func(dir string) error {
		lists, err := openApt(k.Arch.CPU())
		if err != nil {
			return err
		}
		common, err := lists.depends(pkg, "linux-headers-")
		if err != nil {
			return fmt.Errorf("%w; if Debian has replaced this kernel, delete %s", err, filepath.Dir(dir))
		}
		kbuild, err := lists.depends(pkg, "linux-kbuild-")
		if err != nil {
			return err
		}
		if err := lists.unpack(dir, append(common, pkg)); err != nil {
			return err
		}
		// Kbuild's tools run on the host, whatever they build for.
		if lists, err = openApt(runtime.GOARCH); err != nil {
			return err
		}
		if err := lists.unpack(dir, kbuild); err != nil {
			return err
		}
		// The top Makefile names the installed location of the common part.
		makefile := filepath.Join(dir, "usr/src", pkg, "Makefile")
		text, err := os.ReadFile(makefile)
		if err != nil {
			return err
		}
		return os.WriteFile(makefile, []byte(strings.ReplaceAll(string(text), " /usr/src/", " "+dir+"/usr/src/")), 0o644)
	})
	return filepath.Join(dir, "usr/src", pkg), err
}

// Standin returns the path of the stand-in driver, built with BTF for the
// kernel from the sources in test/standin.
func (k *Kernel) Standin() (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	source := filepath.Join(root, "test/standin")
	entries, err := os.ReadDir(source)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	sum.Write([]byte(k.Release))
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(source, entry.Name()))
		if err != nil {
			return "", err
		}
		sum.Write(text)
	}

	name := k.cacheName(fmt.Sprintf("standin-%x", sum.Sum(nil)[:6]))
	dir, err := cached(name, "building the stand-in driver for "+k.Release, func(dir string) error {
		headers, err := k.headers()
		if err != nil {
			return err
		}
		if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
			return err
		}
		cross := crossPrefix(k.Arch)
		// Kbuild's own BTF step needs a whole vmlinux, so it is done by hand.
		for _, step := range [][]string{
			{"make", "-s", "-j" + strconv.Itoa(runtime.NumCPU()), "-C", headers, "M=" + dir, "CROSS_COMPILE=" + cross, "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"},
			{"pahole", "-J", "--btf_base", k.BTF, "standin.ko"},
			{cross + "strip", "--strip-debug", "standin.ko"},
		} {
			if err := run(dir, step[0], step[1:]...); err != nil {
				return err
			}
		}
		return nil
	})
	return filepath.Join(dir, "standin.ko"), err
}

func crossPrefix(arch Arch) string {
	return map[string]string{"amd64": "x86_64-linux-gnu-", "arm64": "aarch64-linux-gnu-"}[arch.CPU()]
}
