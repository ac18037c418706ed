package onhost

import (
	"testing"

	"qtrace/test/harness"
)

func TestDoctor(t *testing.T) {
	m := harness.Host(t)
	harness.Must(t, harness.Match(m.Doctor(0, harness.DoctorCommand), `^ok faults: the probes saw 16 of 16`, `^ok causes`, ` hooks: `))
	harness.Must(t, harness.Match(m.Doctor(3, harness.AsNobody()+harness.DoctorCommand), `^failed privileges: .*CAP_BPF`))
	harness.Must(t, harness.Match(m.Doctor(3, harness.WithoutBTF(harness.DoctorCommand)), `^failed btf: .*CONFIG_DEBUG_INFO_BTF`))
	harness.Must(t, harness.Match(m.Run("qtrace doctor"), `^ok +privileges +root$`))
}
