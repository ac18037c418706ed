package kernel

// SendWaits has a [Wait] sent for each thread of a task's process that is in a
// fault now. It calls drain after each, since the ring may be small.
func (k *Kernel) SendWaits(task Task, drain func()) {
	const maxSteps = 1 << 16 // the list of threads is walked with no lock, and may never lead back to its head
	for step, cursor := 0, uint64(0); step < maxSteps; step++ {
		outcome := k.command(CommandNextWait, uint64(task), cursor, 0)
		if outcome != OutcomeDone && outcome != OutcomeAgain {
			return
		}
		if cursor = k.shared.Word; outcome == OutcomeDone {
			drain()
		}
	}
}
