package driver

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, guest.ErrUnavailable) {
		need.Skip(tb, err.Error())
	} else if err != nil {
		tb.Fatal(err)
	}
}

// build is a kernel with the real drivers, or with the stand-in in their place.
type build struct {
	series  guest.Series
	arch    guest.Arch
	standin bool
	drivers []ID
}

// docs/drivers.md repeats this table.
var builds = []*build{
	{guest.Linux61, guest.AMD64, false, []ID{MLX5, MLX4, MTHCA, IRDMA, RXE, ERDMA}},
	{guest.Linux612, guest.AMD64, false, []ID{MLX5, MLX4, MTHCA, BnxtRE, IRDMA, RXE, ERDMA}},
	{guest.Linux61, guest.ARM64, false, []ID{MLX5, MLX4, MTHCA, IRDMA, HNS, RXE}},
	{guest.Linux612, guest.ARM64Page16K, false, []ID{MLX5, MLX4, MTHCA, BnxtRE, IRDMA, HNS, RXE}},
	{guest.Linux61, guest.AMD64, true, []ID{MLX5, MTHCA, HNS, ERDMA}},
	{guest.Linux612, guest.AMD64, true, []ID{MLX5, MTHCA, HNS, ERDMA}},
}

var current = builds[1]

var moduleOf = map[ID]string{
	MLX5: "mlx5_ib", MLX4: "mlx4_ib", MTHCA: "ib_mthca", BnxtRE: "bnxt_re", IRDMA: "irdma", HNS: "hns-roce-hw-v2", RXE: "rdma_rxe",
}

func (b *build) String() string {
	if b.standin {
		return fmt.Sprintf("%s stand-in", b.series)
	}
	return fmt.Sprintf("%s %s", b.series, b.arch)
}

func (b *build) kernel(tb testing.TB) *guest.Kernel {
	tb.Helper()
	need.Slow(tb)
	k, err := guest.FetchKernel(b.series, b.arch)
	check(tb, err)
	return k
}

func (b *build) module(tb testing.TB, name string) string {
	tb.Helper()
	path, err := b.kernel(tb).Module(name)
	check(tb, err)
	return path
}

// file returns the file whose BTF has a driver's structs.
func (b *build) file(tb testing.TB, id ID) (path string) {
	tb.Helper()
	var err error
	switch {
	case b.standin:
		path, err = b.kernel(tb).Standin()
	case id == ERDMA:
		path, err = b.kernel(tb).TypesFromSource("drivers/infiniband/hw/erdma/erdma_verbs.c")
	default:
		path = b.module(tb, moduleOf[id])
	}
	check(tb, err)
	return path
}

var loadedTypes sync.Map // by build

func (b *build) types(tb testing.TB) *Types {
	tb.Helper()
	if types, ok := loadedTypes.Load(b); ok {
		return types.(*Types)
	}
	files := []string{b.module(tb, "ib_core"), b.module(tb, "ib_uverbs")}
	for _, id := range b.drivers {
		files = append(files, b.file(tb, id))
	}
	types, err := LoadFrom(b.kernel(tb).BTF, slices.Compact(files)...)
	check(tb, err)
	loadedTypes.Store(b, types)
	return types
}

func findTable(tables []*Table, id ID, kind ObjectType) *Table {
	if i := slices.IndexFunc(tables, func(t *Table) bool { return t.Driver == id && t.Type == kind }); i >= 0 {
		return tables[i]
	}
	return nil
}

// mayLack lists what a real driver is known not to have.
func (b *build) mayLack(t *Table, field string) bool {
	return strings.HasSuffix(field, ".is_peer") || // only in vendors' kernels
		t.Driver == HNS && t.Type == TypeSRQ && b.series == guest.Linux61 && strings.HasPrefix(field, "rdb.")
}

func TestEveryFieldResolves(t *testing.T) {
	for _, b := range builds {
		t.Run(b.String(), func(t *testing.T) {
			t.Parallel()
			types := b.types(t)
			if _, err := types.Core(); err != nil {
				t.Error(err)
			}
			tables, problems := types.Tables()
			for _, problem := range problems {
				t.Error(problem)
			}
			for _, d := range append([]*driver{&generic}, drivers...) {
				for _, object := range d.objects {
					table := findTable(tables, d.id, object.kind)
					wanted := (d.id == Any || slices.Contains(b.drivers, d.id)) && object.kind != TypeDCAChunk
					if (table != nil) != wanted && (!b.standin || !object.optional) {
						t.Errorf("%s has a table for type %d: %t, want %t", d.id, object.kind, table != nil, wanted)
					}
				}
			}
			for _, table := range tables {
				for _, field := range table.absent {
					// The stand-in has no variants of a QP, and only the members that it fills.
					if !b.standin && !b.mayLack(table, field) {
						t.Errorf("%s %s lacks %s", table.Driver, table.Describe(nil).Object, field)
					}
				}
			}
		})
	}
}

func TestEveryDriverMeetsARealBuild(t *testing.T) {
	for _, d := range drivers {
		if !slices.ContainsFunc(builds, func(b *build) bool { return !b.standin && slices.Contains(b.drivers, d.id) }) {
			t.Errorf("only the stand-in, if anything, checks %s", d.id)
		}
	}
}
