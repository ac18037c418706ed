package guest

import (
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// toolchain returns a folder with the compiler, binutils and pahole of the suite that built the kernel.
func (k *Kernel) toolchain() (string, error) {
	suite := origins[k.Series].toolchain
	return cached("toolchain-"+suite+"-"+k.Arch.CPU(), "fetching the compiler of Debian "+suite, func(dir string) error {
		lists, err := openSuite(suite, runtime.GOARCH)
		if err != nil {
			return err
		}
		packages, err := lists.closure("gcc-"+strings.ReplaceAll(strings.TrimSuffix(crossPrefix(k.Arch), "-"), "_", "-"), "pahole")
		if err != nil {
			return err
		}
		packages = slices.DeleteFunc(packages, func(name string) bool { return strings.Contains(name, "san") }) // the sanitizers
		if err := mergeUsr(dir); err != nil {
			return err
		}
		if err := lists.unpack(dir, packages, "./usr/share", "*/lto1", "*lto-dump*", "*.a"); err != nil {
			return err
		}
		return useLibrariesOf(dir, dir)
	})
}

// useLibrariesOf replaces each program under dir with a script that runs it with
// the C library under root, which is newer than this machine's. Unlike a chroot, that takes no privilege.
func useLibrariesOf(root, dir string) error {
	libraries := filepath.Join(root, "usr/lib", strings.TrimSuffix(crossPrefix(Arch(runtime.GOARCH)), "-"))
	loaders, _ := filepath.Glob(filepath.Join(libraries, "ld-linux-*"))
	if len(loaders) == 0 {
		return fmt.Errorf("no dynamic loader in %s", libraries)
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.Contains(entry.Name(), ".so") || !isProgram(path) {
			return err
		}
		if err := os.Rename(path, path+".real"); err != nil {
			return err
		}
		// GCC finds its other parts from argv[0].
		script := fmt.Sprintf("#!/bin/sh\nexec %s --library-path %s --argv0 \"$0\" %s \"$@\"\n", Quote(loaders[0]), Quote(libraries), Quote(path+".real"))
		return os.WriteFile(path, []byte(script), 0o755)
	})
}

func isProgram(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return file.Section(".interp") != nil
}
