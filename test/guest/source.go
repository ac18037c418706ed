package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const rdmaSource = "drivers/infiniband"

// source returns a folder that has drivers/infiniband from the kernel's source package.
func (k *Kernel) source() (string, error) {
	version := strings.SplitN(k.Release, ".", 3)
	pkg := "linux-source-" + version[0] + "." + version[1]
	return cached(fmt.Sprintf("linux-%s-%s/source-%s", k.Series, AMD64, strings.TrimSuffix(k.Release, "-"+string(k.Arch))), "fetching "+pkg, func(dir string) error {
		lists, err := k.packages(k.Arch.CPU())
		if err != nil {
			return err
		}
		// A suite may have the source of a later kernel too.
		exact, err := lists.version("linux-headers-" + k.Release)
		if err != nil {
			return err
		}
		if lists, err = k.packages(runtime.GOARCH); err != nil {
			return err
		}
		if err := lists.unpack(dir, []string{pkg + "=" + exact}); err != nil {
			return err
		}
		if err := run(dir, "tar", "-xf", "usr/src/"+pkg+".tar.xz", "--strip-components=1", filepath.Join(pkg, rdmaSource)); err != nil {
			return err
		}
		return os.RemoveAll(filepath.Join(dir, "usr"))
	})
}

// fromSource builds a target in a copy of a folder of the kernel's RDMA source.
func (k *Kernel) fromSource(folder, target string, variables ...string) (string, error) {
	dir, err := cached(k.cacheName(filepath.Base(folder)+"-"+target+"-"+k.Release), "building "+target+" for "+k.Release, func(dir string) error {
		source, err := k.source()
		if err != nil {
			return err
		}
		if err := os.CopyFS(dir, os.DirFS(filepath.Join(source, folder))); err != nil {
			return err
		}
		// Kbuild makes a single object only if the configuration has its module.
		if filepath.Ext(target) == ".o" {
			if err := os.WriteFile(filepath.Join(dir, "Kbuild"), []byte("obj-m := "+target+"\n"), 0o644); err != nil {
				return err
			}
		}
		return k.compile(dir, []string{target}, variables...)
	})
	return filepath.Join(dir, target), err
}

// TypesFromSource compiles one file of a driver that Debian does not build, or
// builds without BTF, such as "drivers/infiniband/hw/erdma/erdma_verbs.c". It
// returns an object file with BTF for every type that the file includes.
func (k *Kernel) TypesFromSource(file string) (string, error) {
	return k.fromSource(filepath.Dir(file), strings.TrimSuffix(filepath.Base(file), ".c")+".o", "KCFLAGS=-fno-eliminate-unused-debug-types")
}

// SoftIWARP returns the path of the module siw, which Debian does not build.
func (k *Kernel) SoftIWARP() (string, error) {
	return k.fromSource(rdmaSource+"/sw/siw", "siw.ko", "CONFIG_RDMA_SIW=m")
}
