// Package kernel is the user-space half of the BPF programs: it loads and
// attaches them, reads their ring and runs their commands.
package kernel

//go:generate go run ./generate ../../../bpf
