// Package kernel is the user-space half of the BPF programs: it loads and
// attaches them, reads their ring and puts questions to them.
package kernel

//go:generate go tool bpf2go -cc clang-16 -strip llvm-strip-16 -target amd64,arm64 -no-global-types -type shared_memory -type paging -type core -type path -type table -type range -type cpu -type task_facts -type object -type command -type outcome -type head -type stack -type slot -type list -type names -type sighting -type record_type -type call -type fault_flag -type fault_event -type fault_record -type tally_record -type call_record -type file_record -type announcement_record -type fork_record -type exec_record -type exit_record -type signal_record -type uncovered_record -type candidate_record -type object_record -type provider_record -type end_record -type pin_record bpf ../../../bpf/qtrace.c -- -mcpu=v2 -Wall -Werror
