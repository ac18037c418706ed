package sections

import (
	"slices"

	"qtrace/analysis/internal/ledger"
	"qtrace/analysis/internal/providers"
	"qtrace/trace"
)

// maxBetween is how many buffers of other objects may come between the rings of a QP and its arrays.
const maxBetween = 256

// nameRole tells the wrid arrays of a QP apart. They are named after its rings,
// in the order that their provider has.
func nameRole(l *ledger.Ledger, b *ledger.Buffer) {
	id := b.ID
	if id.Kind != trace.KindWRID || id.Object != trace.ObjectQP || id.Source != trace.SourceInferred {
		return
	}
	var earlier, others int
	var sends, receives bool
	for other := range b.Process.LiveBuffers {
		switch o := other.ID; {
		case o.Object != id.Object || o.Number != id.Number || o.Device != id.Device:
			others++
		case o.Kind == trace.KindWRID && other != b:
			earlier++
		default:
			sends, receives = sends || o.Kind == trace.KindSQ, receives || o.Kind == trace.KindRQ
		}
		if others > maxBetween || sends && receives {
			break
		}
	}
	provider := providers.Of(l.Session.Device(id.Device).Driver)
	roles := slices.Concat(provider.SendArrays, provider.ReceiveArrays)
	if receives && !sends {
		roles = provider.ReceiveArrays
	}
	if earlier < len(roles) {
		id.Role = roles[earlier]
	}
}
