// Package kernel is the user-space half of the BPF programs: it loads and
// attaches them, reads their ring and puts questions to them.
package kernel

//go:generate go tool bpf2go -cc clang-16 -strip llvm-strip-16 -target amd64,arm64 bpf ../../../bpf/qtrace.c -- -mcpu=v2 -Wall -Werror
