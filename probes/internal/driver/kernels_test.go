package driver

import (
	"errors"
	"fmt"
	"os"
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
var (
	current        = &build{guest.Linux612, guest.AMD64, false, []ID{MLX5, MLX4, MTHCA, BnxtRE, IRDMA, RXE, ERDMA, EFA, SIW}}
	newest         = &build{guest.LinuxNewest, guest.AMD64, false, []ID{MLX5, MLX4, MTHCA, BnxtRE, IRDMA, RXE, ERDMA, EFA, SIW, HNS}}
	currentStandin = &build{guest.Linux612, guest.AMD64, true, []ID{MLX5, MTHCA, HNS, ERDMA}}

	builds = []*build{
		current, newest, currentStandin,
		{guest.Linux61, guest.ARM64, false, []ID{MLX5, MLX4, MTHCA, IRDMA, HNS, RXE}},
		{guest.Linux612, guest.ARM64Page16K, false, []ID{MLX5, MLX4, MTHCA, BnxtRE, IRDMA, HNS, RXE}},
		{guest.Linux61, guest.AMD64, true, currentStandin.drivers},
		{guest.LinuxNewest, guest.AMD64, true, currentStandin.drivers},
	}

	// older needs the source of one more kernel.
	older = &build{guest.Linux61, guest.AMD64, false, []ID{MLX5, MLX4, MTHCA, IRDMA, RXE, ERDMA, EFA, SIW}}
	// oldest has no BTF in its modules, so all of its types are compiled.
	oldest = &build{guest.Linux510, guest.AMD64, false, []ID{MLX5, MLX4, MTHCA, RXE, EFA, SIW, HNS}}
)

// origins has each driver's module, and the files under drivers/infiniband that
// give its structs where Debian builds no such module.
var origins = map[ID]struct {
	module  string
	sources []string
}{
	Any:    {"", []string{"core/uverbs_main.c"}},
	MLX5:   {"mlx5_ib", []string{"hw/mlx5/doorbell.c", "hw/mlx5/devx.c"}},
	MLX4:   {"mlx4_ib", []string{"hw/mlx4/doorbell.c"}},
	MTHCA:  {"ib_mthca", []string{"hw/mthca/mthca_memfree.c"}},
	BnxtRE: {"bnxt_re", nil},
	IRDMA:  {"irdma", nil},
	HNS:    {"hns-roce-hw-v2", []string{"hw/hns/hns_roce_db.c"}},
	RXE:    {"rdma_rxe", []string{"sw/rxe/rxe_mmap.c"}},
	ERDMA:  {"erdma", []string{"hw/erdma/erdma_verbs.c"}},
	EFA:    {"efa", []string{"hw/efa/efa_verbs.c"}},
	SIW:    {"siw", []string{"sw/siw/siw_cq.c"}},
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

// files returns the files whose BTF has a driver's structs. Those of Any have the core's.
func (b *build) files(tb testing.TB, id ID) (paths []string) {
	tb.Helper()
	k := b.kernel(tb)
	switch {
	case b == oldest:
	case id == Any && b.series == guest.LinuxNewest:
		return []string{b.module(tb, "ib_core"), b.module(tb, "ib_uverbs_support"), b.module(tb, "ib_uverbs")}
	case id == Any:
		return []string{b.module(tb, "ib_core"), b.module(tb, "ib_uverbs")}
	case b.standin:
		path, err := k.Standin()
		check(tb, err)
		return []string{path}
	default:
		if path, err := k.Module(origins[id].module); !errors.Is(err, os.ErrNotExist) {
			check(tb, err)
			return []string{path}
		}
	}
	for _, source := range origins[id].sources {
		path, err := k.TypesFromSource("drivers/infiniband/" + source)
		check(tb, err)
		paths = append(paths, path)
	}
	return paths
}

func (b *build) file(tb testing.TB, id ID) string { return b.files(tb, id)[0] }

var loadedTypes sync.Map // by build

func (b *build) types(tb testing.TB) *Types {
	tb.Helper()
	if types, ok := loadedTypes.Load(b); ok {
		return types.(*Types)
	}
	files := b.files(tb, Any)
	for _, id := range b.drivers {
		files = append(files, b.files(tb, id)...)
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
		t.Driver == HNS && t.Type == TypeSRQ && (b.series == guest.Linux61 || b == oldest) && strings.HasPrefix(field, "rdb.") ||
		t.Driver == EFA && t.Type == TypeCQ && b != newest && strings.HasPrefix(field, "umem") ||
		b == oldest && strings.HasSuffix(field, ".is_dmabuf")
}

// hasObject reports whether the build's driver has a type of object.
func (b *build) hasObject(id ID, kind ObjectType) bool {
	return (id == Any || slices.Contains(b.drivers, id)) && (id != HNS || kind != TypeDCAChunk) && (id != IRDMA || kind != TypeSRQ || b == newest)
}

func TestEveryFieldResolves(t *testing.T) {
	for _, b := range builds {
		t.Run(b.String(), func(t *testing.T) {
			t.Parallel()
			b.checkFields(t)
		})
	}
}

func TestWideTablesOfOldKernels(t *testing.T) {
	for _, b := range []*build{older, oldest} {
		t.Run(b.String(), func(t *testing.T) {
			b.checkFields(t)
			b.checkObjects(t)
		})
	}
}

func (b *build) checkFields(t *testing.T) {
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
			table, wanted := findTable(tables, d.id, object.kind), b.hasObject(d.id, object.kind)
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
}

func TestEveryDriverMeetsTheNewestKernel(t *testing.T) {
	for _, d := range drivers {
		if !slices.Contains(newest.drivers, d.id) {
			t.Errorf("%s is not checked against the newest kernel", d.id)
		}
	}
}
