package probes

import (
	"strings"
	"testing"
)

func TestRankIsThatOfTheInnermostLauncher(t *testing.T) {
	for variables, want := range map[string]int{
		"":                                      -1,
		"SLURM_PROCID=1":                        1,
		"SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=5": 5,
		"SLURM_PROCID=1 PMIX_RANK=1 TORCHELASTIC_RUN_ID=none RANK=11 WORLD_SIZE=16": 11,
		"SLURM_PROCID=1 RANK=11 WORLD_SIZE=16":                                      11,
		"SLURM_PROCID=1 RANK=11 LOCAL_RANK=3":                                       11,
		"OMPI_COMM_WORLD_RANK=5 RANK=0 WORLD_SIZE=2":                                5,
		"SLURM_PROCID=1 RANK=11":                                                    1,
		"SLURM_PROCID=1 RANK=first TORCHELASTIC_RUN_ID=none":                        1,
	} {
		for _, name := range append([]string{"RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"}, rankVariables...) {
			t.Setenv(name, "")
		}
		for variable := range strings.FieldsSeq(variables) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
		}
		if got := Rank(); got != want {
			t.Errorf("with %q the rank is %d, want %d", variables, got, want)
		}
	}
}
