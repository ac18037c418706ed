package kernel

import "qtrace/probes/internal/driver"

// Obstacle is a part of [Refusal].
type Obstacle = bpfObstacle

func limitPathsOf(core *driver.Core) bpfLimitPaths {
	paths := bpfLimitPaths{Device: pathOf(core.FileDevice), CgroupDevice: core.Limits.CgroupDevice}
	for i, path := range core.Limits.Most {
		paths.Most[i] = pathOf(path)
	}
	return paths
}
