package probes

import (
	"os"
	"strconv"
)

// rankVariables are set by Open MPI, PMIx, MPICH and its derivatives, MVAPICH, and
// Slurm. Slurm's comes last, for mpirun inside an allocation inherits it.
var rankVariables = []string{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"}

// Rank returns the caller's rank in an MPI or Slurm job, or -1 outside one.
func Rank() int {
	for _, name := range rankVariables {
		if rank, err := strconv.Atoi(os.Getenv(name)); err == nil && rank >= 0 {
			return rank
		}
	}
	return -1
}
