// Package coldreason has the words for why warming left a page cold.
package coldreason

import "qtrace/trace"

// Meaning says what each reason means, and what can be done about it.
var Meaning = map[trace.ColdReason]string{
	trace.ColdFailed:     "the kernel did not make them writable, or they were cold again at once; try again",
	trace.ColdUnmapped:   "nothing is mapped there",
	trace.ColdReadOnly:   "the process itself may not write them",
	trace.ColdDevice:     "they belong to a device, which warming never touches",
	trace.ColdShared:     "they are in a shared mapping, whose file warming would dirty",
	trace.ColdUserfault:  "they are under userfaultfd, whose monitor warming would wake",
	trace.ColdDropped:    "they were dropped while pinned, so the device has other pages; see qtrace explain stale-pin",
	trace.ColdUnlisted:   "the process has pins that qtrace cannot list, and they may be such pages that were dropped",
	trace.ColdPinned:     "they are pinned and read-only, and this kernel would copy them away from the device",
	trace.ColdHugePage:   "they are hugetlb pages that a child may share, and a copy could take them from it",
	trace.ColdUnsplit:    "they are DEVX memory whose queues are not known; --kind devx warms all of it",
	trace.ColdMaxBytes:   "--max-bytes is used up; raise it",
	trace.ColdMemory:     "the process's cgroup or the host has too little memory to spare, or the cgroup's limit cannot be read",
	trace.ColdBusy:       "the process's mmap lock, or a fault, took too long; try again",
	trace.ColdPermission: "qtrace may not ptrace the process; run as root, or grant CAP_SYS_PTRACE",
}
