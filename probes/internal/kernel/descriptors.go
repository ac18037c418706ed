package kernel

import "encoding/binary"

// OpenedHere reports whether this process opened a descriptor itself, and did not
// inherit it. A file keeps the credentials of its opener, and each exec makes new
// ones. It must be called inside [Kernel.TraceChild], which notes the calling task.
func (k *Kernel) OpenedHere(fd int) bool {
	const pointerBytes = 8
	follow := func(pointer uint64, name, member string) uint64 {
		offset, ok := k.offsetOf(name, member)
		if !ok {
			return 0
		}
		return k.peekNumber(pointer+offset, pointerBytes)
	}
	task := binary.LittleEndian.Uint64(k.bss[k.spec.Variables[bpfVarSpawner].Offset:])
	table := follow(follow(follow(task, "task_struct", "files"), "files_struct", "fdt"), "fdtable", "fd")
	opener := follow(k.peekNumber(table+uint64(fd)*pointerBytes, pointerBytes), "file", "f_cred")
	return opener != 0 && opener == follow(task, "task_struct", "cred")
}
