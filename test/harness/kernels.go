package harness

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

type kernel struct {
	series guest.Series
	// coreOnly limits `make test` to the OnEveryKernel tests, and those that name the kernel. `make test-wide` runs the others.
	coreOnly bool
}

// kernels are those that the amd64 guests boot.
var kernels = []kernel{
	{series: guest.Linux510, coreOnly: true},
	{series: guest.Linux61},
	{series: guest.Linux612},
	{series: guest.LinuxNewest, coreOnly: true},
}

// chosenKernels is nil without -kernels.
var chosenKernels []guest.Series

func init() {
	flag.Func("kernels", `run the guest tests on these kernels alone: a list such as 6.1,6.12`, chooseKernels)
}

func chooseKernels(list string) error {
	chosenKernels = []guest.Series{}
	for name := range strings.SplitSeq(list, ",") {
		if !slices.ContainsFunc(kernels, func(k kernel) bool { return k.series == guest.Series(name) }) {
			return fmt.Errorf("no kernel %q; choose from %v", name, seriesWhere(func(kernel) bool { return true }))
		}
		chosenKernels = append(chosenKernels, guest.Series(name))
	}
	return nil
}

func seriesWhere(wanted func(kernel) bool) (series []guest.Series) {
	for _, k := range kernels {
		if wanted(k) {
			series = append(series, k.series)
		}
	}
	return series
}

// OnKernels runs a test on each kernel that gets the whole suite.
func OnKernels(t *testing.T, test func(t *testing.T, g *Guest)) {
	t.Helper()
	onEach(t, seriesWhere(func(k kernel) bool { return !k.coreOnly }), test)
}

// OnEveryKernel is OnKernels for a core test, which runs on the coreOnly kernels too.
func OnEveryKernel(t *testing.T, test func(t *testing.T, g *Guest)) {
	t.Helper()
	onEach(t, seriesWhere(func(kernel) bool { return true }), test)
}

// OnOneKernel is for a slow test, which only `make test-wide` takes to the other kernels.
func OnOneKernel(t *testing.T, series guest.Series, test func(t *testing.T, g *Guest)) {
	t.Helper()
	onEach(t, []guest.Series{series}, test)
}

// OnOldestAndNewest is for a rule's core cases, which only `make test-wide` takes to the kernels between.
func OnOldestAndNewest(t *testing.T, test func(t *testing.T, g *Guest)) {
	t.Helper()
	onEach(t, []guest.Series{guest.Linux510, guest.LinuxNewest}, test)
}

func onEach(t *testing.T, series []guest.Series, test func(t *testing.T, g *Guest)) {
	t.Helper()
	need.Slow(t)
	if chosenKernels != nil {
		series = chosenKernels
	}
	var turns []turn
	for _, s := range series {
		turns = append(turns, queueFor(t, guest.Config{Series: s}))
	}
	t.Parallel()
	for _, turn := range turns {
		t.Run(string(turn.config.Series), func(t *testing.T) {
			g := turn.take(t)
			g.installQtrace()
			test(t, g)
		})
	}
}

const anySeries guest.Series = "any"

// AnyKernel is for a test to which the kernel makes no difference.
var AnyKernel = guest.Config{Series: anySeries}

// NewGuest returns a guest that has qtrace on its PATH. A test may call it once, and not from a subtest.
// A config without a series asks for Linux 6.12 or later.
func NewGuest(t *testing.T, config guest.Config) *Guest {
	t.Helper()
	g := NewBareGuest(t, config)
	g.installQtrace()
	return g
}

// NewBareGuest is NewGuest without qtrace.
func NewBareGuest(t *testing.T, config guest.Config) *Guest {
	t.Helper()
	need.Slow(t)
	if config.Series == anySeries {
		config.Series = guest.Linux61 // 6.12 has more tests of its own
		if len(chosenKernels) > 0 {
			config.Series = chosenKernels[0]
		}
	}
	if config.Series == "" && config.Arch == "" && slices.Equal(chosenKernels, []guest.Series{guest.LinuxNewest}) {
		config.Series = guest.LinuxNewest
	}
	if series := cmp.Or(config.Series, guest.Linux612); chosenKernels != nil && !slices.Contains(chosenKernels, series) {
		t.Skipf("needs Linux %s, which -kernels leaves out", series)
	}
	return queueFor(t, config).take(t)
}
