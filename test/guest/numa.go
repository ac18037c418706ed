package guest

import (
	"context"
	"fmt"
)

// QEMU puts its nodes side by side, but memory that virtio-mem adds can be anywhere within the
// CPU's physical addresses. An arm64 guest gives that memory to node 1, which prefers it to its own.
const (
	farAddress = 32 << 40
	farMiB     = 1024
)

func numaArgs(config Config) (args []string) {
	if !config.TwoNodes {
		return nil
	}
	args = []string{"-smp", "sockets=2"} // CPUs that share a cache must share a node
	for node := range 2 {
		args = append(args, "-object", fmt.Sprintf("memory-backend-ram,id=node%d,size=%dM", node, config.MemoryMiB/2),
			"-numa", fmt.Sprintf("node,nodeid=%d,cpus=%[1]d,memdev=node%[1]d", node))
	}
	if config.Arch.CPU() == ARM64.CPU() {
		args = append(args, "-m", "slots=1,maxmem=33T", "-object", fmt.Sprintf("memory-backend-ram,id=far,size=%dM", farMiB),
			"-device", fmt.Sprintf("virtio-mem-pci,memdev=far,memaddr=%#x,requested-size=%dM", uint64(farAddress), farMiB))
	}
	return args
}

// AddFarMemory gives node 1 of an arm64 guest with two nodes its memory at 32 TiB, as far from node 0 as on a two-socket Kunpeng.
func (g *Guest) AddFarMemory(ctx context.Context) error {
	return g.mustRun(ctx, fmt.Sprintf(`set -e; cd /sys/devices/system
		echo online_kernel >memory/auto_online_blocks
		modprobe virtio_mem
		until grep -qs online node/node1/memory$((%d / 0x$(<memory/block_size_bytes)))/state; do
			((SECONDS < 120)) || { ls node/node*; exit 1; }
			sleep 0.5
		done`, uint64(farAddress+farMiB<<20-1)))
}
