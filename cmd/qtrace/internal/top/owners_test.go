package top

import (
	"slices"
	"testing"
	"time"

	"qtrace/internal/tracetest"
	"qtrace/trace"
)

func TestOwnersAndDeviceFaults(t *testing.T) {
	lap := tracetest.Lap{Device: "mlx5_0"}
	w := watch(lap)
	w.shows(t, `PINNED +FINDINGS$`)

	for n := 1; n <= 20; n++ {
		w.take(slices.Values(lap.Register(n, "open_session", trace.BackingPinned)))
	}
	w.take(slices.Values(lap.Register(21, "map_table", trace.BackingOnDemand)))
	for range 6 {
		w.Add(lap.DeviceFault(21))
	}
	w.after(3 * time.Second)
	w.shows(t, `PINNED +HELD +REG/S +DEVICE/S +FINDINGS$`, cursor+`app 812 .* 21 +7 +2 +device-fault`, `^  mlx5_0 mr 21 .* 2 +device-fault`)
	w.press(keyEnter)
	w.shows(t, `^open_session +mr +20 +0 +20 +20 MiB +20 MiB +20 ms\nmap_table +mr +1 `)
}
