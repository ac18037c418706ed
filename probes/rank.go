package probes

import (
	"os"
	"slices"
	"strconv"
)

// rankVariables are set by Open MPI, PMIx, MPICH and its derivatives, MVAPICH, and
// Slurm. Slurm's comes last, for mpirun inside an allocation inherits it.
var rankVariables = []string{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"}

// Rank returns the caller's rank in a torchrun, MPI or Slurm job, or -1 outside one.
func Rank() int {
	names := rankVariables
	// RANK alone is too common a name to trust.
	switch {
	case os.Getenv("TORCHELASTIC_RUN_ID") != "": // torchrun is the innermost launcher, and its workers share the others' rank
		names = slices.Concat([]string{"RANK"}, names)
	case os.Getenv("WORLD_SIZE") != "" || os.Getenv("LOCAL_RANK") != "":
		names = slices.Insert(slices.Clone(names), len(names)-1, "RANK")
	}
	for _, name := range names {
		if rank, err := strconv.Atoi(os.Getenv(name)); err == nil && rank >= 0 {
			return rank
		}
	}
	return -1
}
