// Package guest runs commands as root in a throw-away QEMU guest with a stock
// Debian kernel, for tests that need RDMA, kprobes, fentry or a sysctl.
//
// A guest has no network card. It sees the host's files read-only under a RAM
// overlay, and has the soft-RoCE device rxe0 at 192.0.2.1 and the stand-in
// devices hns_0, erdma_0, mlx5_0 and mthca0. Transparent huge pages are off.
//
// Kernels and rdma-core builds are fetched on first use into qtrace-lab in the
// user's cache folder, and so is the compiler that the newest kernel needs.
// Only booting needs more than a Debian 12 host with apt.
package guest
