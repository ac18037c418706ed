package proc

// PeakBytes returns the most memory that the thread's address space has had resident, or 0 if it is gone.
func (f Folder) PeakBytes() uint64 {
	return leadingNumber(valueOf(f.read("status", 1<<20), "VmHWM:")) << 10
}
