package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Series is a line of Debian's kernels.
type Series string

// The kernels that the tests boot.
const (
	Linux510 Series = "5.10" // Debian 11's, whose modules have no BTF
	Linux61  Series = "6.1"
	Linux612 Series = "6.12"
	// LinuxNewest is the newest that Debian had for its stable release when the cache was filled.
	LinuxNewest Series = "newest"
)

// origin says where Debian keeps a series.
type origin struct {
	suite string // "" for this machine's own release
	// metapackage, followed by the flavour, depends on the current kernel.
	metapackage string
	// toolchain is the suite whose compiler must build the modules, if this machine's is too old.
	toolchain string
}

var origins = map[Series]origin{
	Linux510:    {suite: "bullseye-security", metapackage: "linux-image-"},
	Linux61:     {metapackage: "linux-image-"},
	Linux612:    {metapackage: "linux-image-6.12-"},
	LinuxNewest: {suite: "trixie-backports", metapackage: "linux-image-", toolchain: "trixie"},
}

// Arch is Debian's name for a kernel flavour.
type Arch string

// The flavours that can be fetched. Only 6.12 has ARM64Page16K.
const (
	AMD64        Arch = "amd64"
	ARM64        Arch = "arm64"
	ARM64Page16K Arch = "arm64-16k"
)

// CPU returns the architecture as both Debian and Go spell it.
func (a Arch) CPU() string {
	cpu, _, _ := strings.Cut(string(a), "-")
	return cpu
}

// Kernel is an unpacked Debian kernel.
type Kernel struct {
	Series  Series
	Arch    Arch
	Release string // as uname -r prints it
	BTF     string // path of the kernel's raw BTF, the base of its modules' split BTF
	dir     string
}

// Nothing in a guest loads these, and they are most of the package.
var unusedModules = []string{
	"*/kernel/sound", "*/drivers/gpu", "*/drivers/media", "*/drivers/staging", "*/drivers/iio", "*/drivers/usb",
	"*/drivers/scsi", "*/drivers/hid", "*/drivers/input", "*/drivers/comedi", "*/net/wireless", "*/net/netfilter",
}

// FetchKernel returns Debian's current kernel of a series, from the cache if
// it has been fetched before.
func FetchKernel(series Series, arch Arch) (*Kernel, error) {
	if _, ok := origins[series]; !ok {
		return nil, fmt.Errorf("no kernel series %q; there are %s", series, slices.Sorted(maps.Keys(origins)))
	}
	k := &Kernel{Series: series, Arch: arch}
	dir, err := cached(k.cacheName("image"), fmt.Sprintf("fetching Debian's %s kernel for %s", series, arch), k.fetch)
	if err != nil {
		return nil, err
	}
	release, err := os.ReadFile(filepath.Join(dir, "release"))
	if err != nil {
		return nil, err
	}
	k.dir, k.Release, k.BTF = dir, string(release), filepath.Join(dir, "vmlinux.btf")
	return k, nil
}

func (k *Kernel) cacheName(part string) string {
	return fmt.Sprintf("linux-%s-%s/%s", k.Series, k.Arch, part)
}

func (k *Kernel) image() string { return filepath.Join(k.dir, "boot", "vmlinuz-"+k.Release) }

// packages opens the lists that have the kernel's packages for a CPU.
func (k *Kernel) packages(cpu string) (apt, error) { return openSuite(origins[k.Series].suite, cpu) }

func (k *Kernel) fetch(dir string) error {
	lists, err := k.packages(k.Arch.CPU())
	if err != nil {
		return err
	}
	packages, err := lists.depends(origins[k.Series].metapackage+string(k.Arch), "linux-image-")
	if err != nil {
		return err
	}
	k.dir, k.Release = dir, strings.TrimPrefix(packages[0], "linux-image-")
	// From Linux 7 the image package is empty, and depends on these.
	parts, _ := lists.depends(packages[0], "linux-base-", "linux-binary-", "linux-modules-")

	if err := mergeUsr(dir); err != nil {
		return err
	}
	if err := lists.unpack(dir, append(parts, packages[0]), unusedModules...); err != nil {
		return err
	}
	// Those packages leave it to their scripts to put the image in /boot.
	if len(parts) > 0 {
		if err := run(filepath.Dir(k.image()), "mv", filepath.Join(dir, "lib/modules", k.Release, "vmlinuz"), k.image()); err != nil {
			return err
		}
	}
	if err := run("", "depmod", "-b", dir, k.Release); err != nil {
		return err
	}
	btf, err := imageBTF(k.image())
	if err != nil {
		return fmt.Errorf("%s: %w", k.image(), err)
	}
	if err := os.WriteFile(filepath.Join(dir, "vmlinux.btf"), btf, 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "release"), []byte(k.Release), 0o644)
}

// Module returns the path of one of the kernel's own modules, such as
// "mlx5_ib", as an uncompressed ELF file. If Debian does not build the module
// for this kernel, the error is os.ErrNotExist.
func (k *Kernel) Module(name string) (string, error) {
	files, err := k.moduleFiles(name)
	if err != nil {
		return "", err
	}
	if len(files) == 0 {
		return "", fmt.Errorf("module %s is built into %s: %w", name, k.Release, os.ErrNotExist)
	}
	return files[len(files)-1], nil
}

// moduleFiles lists modules and those they need, uncompressed, in load order.
func (k *Kernel) moduleFiles(names ...string) ([]string, error) {
	out, err := output("", "modprobe", append([]string{"-a", "-C", os.DevNull, "-d", k.dir, "-S", k.Release, "--show-depends"}, names...)...)
	if err != nil {
		if strings.Contains(err.Error(), "not found in directory") {
			return nil, fmt.Errorf("module %s in %s: %w", strings.Join(names, ", "), k.Release, os.ErrNotExist)
		}
		return nil, err
	}
	var files []string
	seen := map[string]bool{}
	for line := range strings.Lines(out) {
		packed, ok := strings.CutPrefix(strings.TrimSpace(line), "insmod ")
		if !ok || seen[packed] {
			continue
		}
		seen[packed] = true
		file := strings.TrimSuffix(packed, ".xz")
		if _, err := os.Stat(file); err != nil {
			// The rename keeps a concurrent reader from seeing half a file.
			if err := run("", "sh", "-ec", `xz -dc "$0.xz" >"$0.$$"; mv "$0.$$" "$0"`, file); err != nil {
				return nil, err
			}
		}
		files = append(files, file)
	}
	return files, nil
}

var decompressors = map[string]string{"\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd", "\x1f\x8b": "gzip"}

// imageBTF cuts the BTF out of a boot image. An arm64 image has no section
// table, so the BTF is found by its header.
func imageBTF(path string) ([]byte, error) {
	image, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	le := binary.LittleEndian
	if len(image) > 0x250 && string(image[0x202:0x206]) == "HdrS" {
		// Documentation/arch/x86/boot.rst: setup_sects, payload_offset and
		// payload_length. The payload's last word is its unpacked size.
		start := (uint32(image[0x1f1])+1)*512 + le.Uint32(image[0x248:])
		image = image[start : start+le.Uint32(image[0x24c:])-4]
	}
	for magic, program := range decompressors {
		if bytes.HasPrefix(image, []byte(magic)) {
			tool, err := lookPath(program)
			if err != nil {
				return nil, err
			}
			cmd := exec.Command(tool, "-dc")
			cmd.Stdin = bytes.NewReader(image)
			if image, err = cmd.Output(); err != nil {
				return nil, fmt.Errorf("%s: %w", program, err)
			}
			break
		}
	}

	// struct btf_header up to type_off: magic, version 1, 24 bytes long.
	const header = "\x9f\xeb\x01\x00\x18\x00\x00\x00\x00\x00\x00\x00"
	var best []byte
	for {
		at := bytes.Index(image, []byte(header))
		if at < 0 || len(image) < at+24 {
			break
		}
		image = image[at:]
		types, stringsAt, stringBytes := le.Uint32(image[12:]), le.Uint32(image[16:]), le.Uint32(image[20:])
		if size := 24 + int(stringsAt) + int(stringBytes); types == stringsAt && size <= len(image) && size > len(best) {
			best = image[:size]
		}
		image = image[len(header):]
	}
	if best == nil {
		return nil, errors.New("no BTF in the image")
	}
	return best, nil
}
