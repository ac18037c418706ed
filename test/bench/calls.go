package main

import "fmt"

// calls holds the memory calls away from any buffer against getppid, which pays only for the hooks that it passes.
func (b *bench) calls() ([]row, error) {
	_, plain, err := b.compare("syscall", 1_000_000, b.underQtrace(), b.underFloor(floorEmpty))
	if err != nil {
		return nil, err
	}
	passing := plain[0].toTarget
	rows := []row{row{work: "Added to getppid", qtrace: passing.format(0, "ns")}.above(plain[1])}
	// A flood of madvise is only summed. The others change the mappings, by which faults get their names.
	for _, call := range []struct {
		name  string
		floor floor
	}{{"madvise", floorTimed}, {"mmap", floorRecorded}, {"munmap", floorRecorded}} {
		bare, costs, err := b.compare(call.name, 100_000, b.underQtrace(), b.underFloor(call.floor))
		if err != nil {
			return nil, err
		}
		added := costs[0].toTarget
		ratio := added.median() / passing.median()
		rows = append(rows, row{
			work: fmt.Sprintf("Added to %s of %.0f ns, away from any buffer", call.name, bare.median()), qtrace: added.format(0, "ns"),
			target: fmt.Sprintf("%.1f times getppid's; at most 2", ratio), met: ratio <= 2,
		}.above(costs[1]))
	}
	return rows, nil
}

func (b *bench) thread() ([]row, error) {
	bare, costs, err := b.compare("thread", 5000, b.underQtrace(), underPerf(perfWithDurations), b.underFloor(floorEmpty))
	if err != nil {
		return nil, err
	}
	return []row{against(fmt.Sprintf("Added to a new thread of %.0f ns", bare.median()), costs[0].toTarget, costs[1].toTarget, 1.2).above(costs[2])}, nil
}
