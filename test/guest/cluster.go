package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// The daemons of a cluster are only unpacked. Installing their packages would start them on the host.

// kubeletVersion works with Debian 12's containerd and runc.
const kubeletVersion = "1.34.3"

// Kubernetes returns a value of PATH with containerd, ctr, runc, apparmor_parser, kubelet and the network plugins, for an amd64 guest.
func Kubernetes() (string, error) {
	runtime, err := unpacked("container-runtime", "containerd", "runc", "containernetworking-plugins", "apparmor")
	if err != nil {
		return "", err
	}
	kubelet, err := cached("kubelet-"+kubeletVersion, "fetching kubelet "+kubeletVersion+" from conda-forge", func(dir string) error {
		return fromCondaForge(dir, "kubernetes-node="+kubeletVersion)
	})
	return fmt.Sprintf("%[1]s/usr/bin:%[1]s/usr/sbin:%[2]s/bin:%[1]s/usr/lib/cni", runtime, kubelet), err
}

// Slurm returns a folder with the files of Debian's slurmctld, slurmd and srun, for an amd64 guest.
func Slurm() (string, error) { return unpacked("slurm", "slurmctld", "slurmd", "slurm-client") }

// FetchClusters fills the cache for [Kubernetes] and [Slurm].
func FetchClusters() error {
	_, kubernetes := Kubernetes()
	_, slurm := Slurm()
	return errors.Join(kubernetes, slurm)
}

// unpacked returns a folder with Debian's packages and the libraries that they need, but for the C library.
func unpacked(name string, packages ...string) (string, error) {
	return cached(name, "fetching Debian's "+name, func(dir string) error {
		lists, err := openSuite("", AMD64.CPU())
		if err != nil {
			return err
		}
		all, err := lists.closure(packages...)
		if err != nil {
			return err
		}
		if err := mergeUsr(dir); err != nil {
			return err
		}
		// It must match the host's dynamic linker.
		all = slices.DeleteFunc(all, func(name string) bool { return name == "libc6" })
		if err := lists.unpack(dir, all); err != nil {
			return err
		}
		return os.RemoveAll(filepath.Join(dir, "usr/share"))
	})
}
