// Package alloc allocates memory for RDMA queues, outside the Go heap, and
// names each buffer to qtrace. It needs neither cgo nor root.
//
// An [Allocator] says where memory comes from, whether it is faulted in at
// once, and whether a forked child inherits it. A [Spec] says what a buffer is
// for. The allocation paths of rdma-core's providers are settings of the one
// Allocator:
//
//	hns    Allocator{Populate: true, Fork: DontFork}
//	erdma  Allocator{Fork: DontFork}
//	mthca  Allocator{Backing: Heap, Fork: DontFork}
//	mlx5   Allocator{Backing: Heap, Fork: DontFork, Env: true, Custom: c, Extern: e}
//
// [Protect] applies the same reference-counted fork protection to memory that
// the caller owns. Package layout computes the providers' ring sizes,
// package dca lends pooled pages to queue pairs, and package alloctest fails a
// test that takes a page fault.
//
// Everything is safe for concurrent use. A call that fails leaves no mapping
// and no advice behind.
package alloc
