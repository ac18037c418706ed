package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"qtrace/test/guest/internal/wire"
)

// bootModules reach the host's files and the agent's port. The RDMA ones could
// be loaded later, but the guest would have to decompress them itself.
var bootModules = []string{
	"virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "dummy", "rdma_rxe", "rdma_ucm",
}

// cpio is an archive in the "newc" format, which the kernel unpacks at boot.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, mode uint32, data []byte) {
	c.WriteString("070701")
	// Inode, mode, owner, group, links, time, size, two devices, name size, checksum.
	for _, field := range []int{0, int(mode), 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}

// writeInitrd builds the agent in dir and packs it there with the boot modules.
func writeInitrd(dir string, k *Kernel, shared string) (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	agent := filepath.Join(dir, "agent")
	if err := run(root, "env", "CGO_ENABLED=0", "GOARCH="+k.Arch.CPU(),
		"go", "build", "-buildvcs=false", "-ldflags=-s", "-o", agent, "./test/guest/internal/agent"); err != nil {
		return "", err
	}
	// Older kernels' soft-RoCE loads this by name, and newer kernels do not have it.
	modules, err := k.moduleFiles(append([]string{"crc32_generic"}, bootModules...)...)
	if errors.Is(err, os.ErrNotExist) {
		modules, err = k.moduleFiles(bootModules...)
	}
	if err != nil {
		return "", err
	}
	files := map[string]string{"init": agent}
	for i, path := range modules {
		files[fmt.Sprintf("%s/%02d-%s", wire.ModulesDir, i, filepath.Base(path))] = path
	}

	var archive cpio
	archive.add(wire.SharedFile, unix.S_IFREG|0o644, []byte(shared))
	archive.add(wire.ModulesDir, unix.S_IFDIR|0o755, nil)
	for name, path := range files {
		data, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		archive.add(name, unix.S_IFREG|0o755, data)
	}
	archive.add("TRAILER!!!", 0, nil)
	path := filepath.Join(dir, "initrd")
	return path, os.WriteFile(path, archive.Bytes(), 0o644)
}
