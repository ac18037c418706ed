package guest

import "path/filepath"

const (
	arm64Libraries = "/usr/lib/aarch64-linux-gnu"

	// conda-forge's rdma-core is not served for arm64 everywhere, so one
	// that has MAP_POPULATE comes from Debian 14, with its own C library.
	newerSuite = "forky"
	newerRoot  = "/opt/" + newerSuite
)

// NewerRDMACore goes before the path of a program in an arm64 guest, and runs it with rdma-core 64.0 or later.
const NewerRDMACore = newerRoot + arm64Libraries + "/ld-linux-aarch64.so.1 --library-path " +
	newerRoot + arm64Libraries + ":" + newerRoot + arm64Libraries + "/libibverbs "

// arm64Root returns a folder with enough of Debian 12 for the tests' scripts.
func arm64Root() (string, error) {
	return cached("root-arm64", "fetching Debian's arm64 programs", func(dir string) error {
		if err := mergeUsr(dir); err != nil {
			return err
		}
		for _, part := range []struct {
			suite, dir string
			packages   []string
		}{
			{"", dir, []string{"bash", "dash", "coreutils", "grep", "sed", "iproute2", "kmod", "libibverbs-dev"}},
			{newerSuite, filepath.Join(dir, newerRoot), []string{"ibverbs-providers"}},
		} {
			lists, err := openSuite(part.suite, ARM64.CPU())
			if err != nil {
				return err
			}
			packages, err := lists.closure(part.packages...)
			if err != nil {
				return err
			}
			if err := lists.unpack(part.dir, packages, "./usr/share"); err != nil {
				return err
			}
		}
		return nil
	})
}

// BuildARM64Workload is [BuildWorkload] for an arm64 guest, and for C alone.
func BuildARM64Workload(name, dir string) (string, error) {
	root, err := arm64Root()
	if err != nil {
		return "", err
	}
	return buildWorkload(name, dir, crossPrefix(ARM64),
		"-idirafter", root+"/usr/include", "-L"+root+arm64Libraries, "-Wl,-rpath-link,"+root+arm64Libraries)
}
