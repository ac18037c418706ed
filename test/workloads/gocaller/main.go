//go:build workload

// Gocaller fills a send queue of hns_0 through cgo, and then writes a DEVX ring
// of mlx5_0 from Go code.
package main

/*
#cgo CFLAGS: -D_GNU_SOURCE
#cgo LDFLAGS: -libverbs -lmlx5 -Wl,-z,now
#include <infiniband/mlx5dv.h>

// A link in this folder, so that the build cache sees it change.
#include "queues.h"

// The window stays in C, since Go's runtime may fault in any call across.
__attribute__((noipa)) static void post_sends(struct adapter device, struct ibv_qp *qp, unsigned count)
{
	struct ibv_send_wr request = send_request(&device.message, 1, 0), *bad;

	open_window();
	for (; request.wr_id < count; request.wr_id++)
		if (ibv_post_send(qp, &request, &bad))
			errx(1, "the send queue is full");
	close_window("post_send", device.name, "qp", qp->qp_num);
}

static void close_direct_window(void) { close_window("-", "mlx5_0", "devx", 0); }
*/
import "C"

import (
	"log"
	"runtime"
	"unsafe"
)

const depth, ringBytes = 8192, 256 << 10

// The witness counts the faults of the main thread.
func init() { runtime.LockOSThread() }

//go:noinline
func writeEntries(ring []byte) {
	for at := 0; at < len(ring); at += 64 {
		ring[at] = 1
	}
}

func main() {
	C.witness_start()
	hns := C.open_adapter(C.CString("hns_0"))
	cq, err := C.ibv_create_cq(hns.context, depth, nil, nil, 0)
	if cq == nil {
		log.Fatal("ibv_create_cq: ", err)
	}
	C.post_sends(hns, C.looped_qp(C.qp_attributes(hns.pd, cq, depth)), depth)

	ring := unsafe.Pointer(C.cold_memory(ringBytes))
	if umem, err := C.mlx5dv_devx_umem_reg(C.open_adapter(C.CString("mlx5_0")).context, ring, ringBytes, 0); umem == nil {
		log.Fatal("mlx5dv_devx_umem_reg: ", err)
	}
	C.open_window()
	writeEntries(unsafe.Slice((*byte)(ring), ringBytes))
	C.close_direct_window()
	C.end_round()
}
