package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// compile runs Kbuild in dir to make modules or an object file, and gives them BTF.
func (k *Kernel) compile(dir string, targets []string, variables ...string) error {
	headers, err := k.headers()
	if err != nil {
		return err
	}
	cross, path := crossPrefix(k.Arch), os.Getenv("PATH")
	if origins[k.Series].toolchain != "" {
		root, err := k.toolchain()
		if err != nil {
			return err
		}
		path = root + "/usr/bin:" + path
	} else {
		variables = append(variables, "CC="+cross+"gcc") // in place of the version that built the kernel
	}
	goal := targets[0]
	if filepath.Ext(goal) == ".ko" {
		goal = "modules"
	}
	steps := [][]string{append([]string{
		"make", "-s", "-j" + strconv.Itoa(runtime.NumCPU()), "-C", headers, "M=" + dir, "CROSS_COMPILE=" + cross,
		"CONFIG_DEBUG_INFO_BTF_MODULES=", goal,
	}, variables...)}
	// Kbuild's own BTF step needs a whole vmlinux, so it is done by hand.
	for _, target := range targets {
		steps = append(steps, []string{"pahole", "-J", "--btf_base", k.BTF, target}, []string{cross + "strip", "--strip-debug", target})
	}
	for _, step := range steps {
		if err := run(dir, "env", append([]string{"PATH=" + path}, step...)...); err != nil {
			return err
		}
	}
	return nil
}

func crossPrefix(arch Arch) string {
	return map[string]string{"amd64": "x86_64-linux-gnu-", "arm64": "aarch64-linux-gnu-"}[arch.CPU()]
}

// headers returns the folder in which Kbuild builds modules for the kernel.
func (k *Kernel) headers() (string, error) {
	pkg := "linux-headers-" + k.Release
	dir, err := cached(k.cacheName("headers-"+k.Release), "fetching the headers of "+k.Release, func(dir string) error {
		lists, err := k.packages(k.Arch.CPU())
		if err != nil {
			return err
		}
		common, err := lists.depends(pkg, "linux-headers-", "linux-base-")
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
		if lists, err = k.packages(runtime.GOARCH); err != nil {
			return err
		}
		if err := lists.unpack(dir, kbuild); err != nil {
			return err
		}
		if origins[k.Series].toolchain != "" {
			root, err := k.toolchain()
			if err != nil {
				return err
			}
			if err := useLibrariesOf(root, dir); err != nil {
				return err
			}
		}
		// The top Makefile names the installed locations.
		makefile := filepath.Join(dir, "usr/src", pkg, "Makefile")
		text, err := os.ReadFile(makefile)
		if err != nil {
			return err
		}
		return os.WriteFile(makefile, []byte(strings.ReplaceAll(string(text), "/usr/src/", dir+"/usr/src/")), 0o644)
	})
	return filepath.Join(dir, "usr/src", pkg), err
}
