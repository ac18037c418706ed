package decode

import (
	"slices"
	"testing"

	"qtrace/probes/internal/kernel"
)

func TestEveryRecordHasADecoder(t *testing.T) {
	forTheSession := []kernel.RecordType{kernel.RecordUncovered, kernel.RecordCandidate, kernel.RecordModule}
	for kind, layout := range kernel.RecordStructs {
		if (decoders[kind] == nil) != slices.Contains(forTheSession, kind) {
			t.Errorf("%s must be either registered here or handled by the session", layout.Name())
		}
	}
}
