package guest

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
)

// TypesFromSource compiles one file of a driver that Debian does not build,
// such as "drivers/infiniband/hw/erdma/erdma_verbs.c", from the kernel's source
// package. It returns an object file with BTF, as a module has it.
func (k *Kernel) TypesFromSource(file string) (string, error) {
	object := strings.TrimSuffix(filepath.Base(file), ".c") + ".o"
	pkg := "linux-source-" + string(k.Series)
	dir, err := cached(k.cacheName(object+"-"+k.Release), fmt.Sprintf("building %s from %s", object, pkg), func(dir string) error {
		headers, err := k.headers()
		if err != nil {
			return err
		}
		lists, err := openApt(runtime.GOARCH)
		if err != nil {
			return err
		}
		if err := lists.unpack(dir, []string{pkg}); err != nil {
			return err
		}
		folder := filepath.Join(pkg, filepath.Dir(file))
		for _, step := range [][]string{
			{"tar", "-xf", "usr/src/" + pkg + ".tar.xz", fmt.Sprintf("--strip-components=%d", strings.Count(folder, "/")+1), folder},
			{"rm", "-r", "usr"},
			{"make", "-s", "-C", headers, "M=" + dir, "CROSS_COMPILE=" + crossPrefix(k.Arch), object},
			{"pahole", "-J", "--btf_base", k.BTF, object},
		} {
			if err := run(dir, step[0], step[1:]...); err != nil {
				return err
			}
		}
		return nil
	})
	return filepath.Join(dir, object), err
}
