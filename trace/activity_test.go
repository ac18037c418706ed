package trace

import "testing"

func TestEveryCallHasItsActivity(t *testing.T) {
	for call := CallMmap; callNames.Has(call); call++ {
		if got := ActivityOf(call); got.String() != call.String() {
			t.Errorf("the activity of %s is %s", call, got)
		}
	}
	if got := ActivityOf(200); got != ActivityUnknown {
		t.Errorf("the activity of an unknown call is %s", got)
	}
}
