package driver

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"

	"qtrace/trace"
)

func rawBTF(tb testing.TB, module string) []byte {
	tb.Helper()
	data, err := os.ReadFile(module)
	check(tb, err)
	types, _, err := btfSections(data)
	check(tb, err)
	return types
}

// folder makes a folder of files. Contents that start with "->" make a link.
func folder(tb testing.TB, files map[string][]byte) string {
	tb.Helper()
	dir := tb.TempDir()
	for name, data := range files {
		path := filepath.Join(dir, name)
		check(tb, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := bytes.CutPrefix(data, []byte("->")); ok {
			check(tb, os.Symlink(string(target), path))
		} else {
			check(tb, os.WriteFile(path, data, 0o644))
		}
	}
	return dir
}

// sysfs is /sys with the RDMA core loaded, and the given drivers on it. Nil BTF is none.
func sysfs(tb testing.TB, modules map[string][]byte, more map[string][]byte) string {
	files := map[string][]byte{}
	for name, data := range modules {
		files["module/ib_core/holders/"+name] = nil
		if data != nil {
			files["kernel/btf/"+name] = data
		}
	}
	maps.Copy(files, more)
	return folder(tb, files)
}

func loadAt(tb testing.TB, sys, btfDir string) (*Types, error) {
	return load(sys, current.types(tb).base.spec, btfDir)
}

func tablesAt(t *testing.T, sys, btfDir string) (ids []ID, problems []Problem) {
	t.Helper()
	types, err := loadAt(t, sys, btfDir)
	check(t, err)
	tables, problems := types.Tables()
	for _, table := range tables {
		ids = append(ids, table.Driver)
	}
	return slices.Compact(ids), problems
}

func withCore(tb testing.TB, drivers map[string][]byte) map[string][]byte {
	for _, name := range []string{"ib_core", "ib_uverbs"} {
		drivers[name] = rawBTF(tb, current.module(tb, name))
	}
	return drivers
}

func TestAHostWithoutRDMAHasNoProblem(t *testing.T) {
	types, err := loadAt(t, t.TempDir(), "")
	check(t, err)
	if _, err := types.Core(); !errors.Is(err, ErrNoRDMA) {
		t.Errorf("Core gives %v", err)
	}
	if tables, problems := types.Tables(); tables != nil || problems != nil {
		t.Errorf("Tables gives %v, %v", tables, problems)
	}
}

func TestModulesWithoutBTFTakeItFromAFolder(t *testing.T) {
	sys := sysfs(t, map[string][]byte{"ib_uverbs": nil, "mlx5_ib": nil}, nil)
	types, err := loadAt(t, sys, "")
	check(t, err)
	if _, err := types.Core(); err == nil || !strings.Contains(err.Error(), "--btf") || !strings.Contains(err.Error(), "ib_uverbs_file") {
		t.Errorf("Core gives %v", err)
	}
	// One is a module, one raw BTF, and one has a suffix.
	dir := folder(t, map[string][]byte{
		"ib_core.ko":  []byte("->" + current.module(t, "ib_core")),
		"ib_uverbs":   rawBTF(t, current.module(t, "ib_uverbs")),
		"mlx5_ib.btf": rawBTF(t, current.file(t, MLX5)),
	})
	if ids, problems := tablesAt(t, sys, dir); !slices.Equal(ids, []ID{Any, MLX5}) || problems != nil {
		t.Errorf("got tables for %v, and the problems %v", ids, problems)
	}
}

func TestABadFileOfBTFIsRefusedByName(t *testing.T) {
	whole := rawBTF(t, current.file(t, RXE))
	self, err := os.Executable()
	check(t, err)
	for _, test := range []struct {
		name   string
		data   []byte
		reason string
	}{
		{"rdma_rxe.ko.xz", []byte("\xfd7zXZ\x00"), "must be unpacked"},
		{"empty", nil, "neither raw BTF nor"},
		{"cut", whole[:len(whole)/2], "read the BTF"},
		{"program", []byte("->" + self), "no .BTF section"},
		{"vmlinux", whole, "not a kernel's"},
	} {
		_, err := loadAt(t, t.TempDir(), folder(t, map[string][]byte{test.name: test.data}))
		if err == nil || !strings.Contains(err.Error(), "/"+test.name+":") || !strings.Contains(err.Error(), test.reason) {
			t.Errorf("%s: got %v, want %q", test.name, err, test.reason)
		}
	}
	if _, err := loadAt(t, t.TempDir(), filepath.Join(t.TempDir(), "absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing folder gives %v", err)
	}
}

func TestTheModuleThatDrivesTheDeviceWins(t *testing.T) {
	standin := currentStandin.file(t, MLX5)
	modules := withCore(t, map[string][]byte{"mlx5_ib": rawBTF(t, current.file(t, MLX5)), "standin": rawBTF(t, standin)})
	ids, problems := tablesAt(t, sysfs(t, modules, nil), "")
	if slices.Contains(ids, MLX5) || len(problems) != 1 || !strings.Contains(problems[0].String(), "define struct mlx5_ib_qp differently") {
		t.Errorf("with two modules: tables for %v, and the problems %v", ids, problems)
	}

	types, err := loadAt(t, sysfs(t, modules, map[string][]byte{
		"class/infiniband/mlx5_0/device/driver/module": []byte("->../../module/mlx5_core"),
		"module/mlx5_core/holders/mlx5_ib":             nil,
	}), "")
	check(t, err)
	got, problems := types.Tables()
	want, _ := current.types(t).Tables()
	if problems != nil || !slices.Equal(findTable(got, MLX5, TypeQP).Paths, findTable(want, MLX5, TypeQP).Paths) {
		t.Errorf("the table is not that of mlx5_ib; problems: %v", problems)
	}
}

func TestARenamedMemberCostsOnlyItsObject(t *testing.T) {
	renamed := bytes.ReplaceAll(rawBTF(t, current.file(t, BnxtRE)), []byte("\x00rumem\x00"), []byte("\x00rqmem\x00"))
	types, err := loadAt(t, sysfs(t, withCore(t, map[string][]byte{"bnxt_re": renamed}), nil), "")
	check(t, err)
	tables, problems := types.Tables()
	if len(problems) != 1 || !strings.Contains(problems[0].String(), "bnxt_re: qp: ") || !strings.Contains(problems[0].String(), "no member rumem") {
		t.Errorf("problems: %v", problems)
	}
	if findTable(tables, BnxtRE, TypeQP) != nil || findTable(tables, BnxtRE, TypeCQ) == nil || findTable(tables, Any, TypeQP) == nil {
		t.Error("want a table for the CQ, and for the QP only the generic one")
	}
}

func TestAMissingDoorbellFieldCostsOnlyTheDoorbell(t *testing.T) {
	types, err := loadAt(t, sysfs(t, withCore(t, map[string][]byte{"mlx5_ib": rawBTF(t, current.file(t, MLX5))}), nil), "")
	check(t, err)
	page := newKernelMemory(t, types).structNamed("mlx5_ib_user_db_page")
	page.Members = slices.DeleteFunc(page.Members, func(m btf.Member) bool { return m.Name == "umem" })
	tables, problems := types.Tables()
	if len(problems) != 4 || !problems[0].Partial || !strings.Contains(problems[0].String(), "mlx5: qp: its doorbell records are not named") {
		t.Errorf("want a problem for each of QP, CQ, SRQ and WQ; got %v", problems)
	}
	k := newKernelMemory(t, current.types(t))
	for _, d := range mlx5Objects(k, current.series) {
		table := findTable(tables, MLX5, d.kind)
		want := slices.DeleteFunc(d.rings, func(r Ring) bool { return r.Kind == trace.KindDoorbell })
		got := table.Describe(k.walk(table, k.create(d))).Rings
		if !slices.EqualFunc(got, want, func(a, b Ring) bool { a.Umem = 0; return a == b }) {
			t.Errorf("%s: got %+v, want %+v", d.name, got, want)
		}
	}
}

// openEulerHNS is standalone BTF with the two things that set openEuler's driver
// apart: its mtr is a pointer, and it has a pool of chunks.
func openEulerHNS(tb testing.TB) []byte {
	word := &btf.Int{Name: "u64", Size: 8}
	record := func(name string, members ...btf.Member) *btf.Struct {
		s := &btf.Struct{Name: name, Members: members}
		for i := range members {
			size, err := btf.Sizeof(members[i].Type)
			check(tb, err)
			members[i].Offset = btf.Bits(8 * s.Size)
			s.Size += uint32(size)
		}
		return s
	}
	member := func(name string, t btf.Type) btf.Member { return btf.Member{Name: name, Type: t} }
	mtr := record("hns_roce_mtr", member("other", word), member("umem", &btf.Pointer{Target: &btf.Fwd{Name: "ib_umem"}}))
	builder, err := btf.NewBuilder([]btf.Type{
		record("hns_roce_qp", member("ibqp", word)),
		record("hns_roce_mr", member("ibmr", &btf.Array{Index: word, Type: word, Nelems: 64}), member("pbl_mtr", &btf.Pointer{Target: mtr})),
		record("dca_mem", member("key", word), member("pages", &btf.Pointer{Target: &btf.Void{}})),
	}, nil)
	check(tb, err)
	data, err := builder.Marshal(nil, nil)
	check(tb, err)
	return data
}

func TestOpenEulersHNS(t *testing.T) {
	types, err := loadAt(t, sysfs(t, withCore(t, map[string][]byte{}), nil), folder(t, map[string][]byte{"hns_roce_hw_v2": openEulerHNS(t)}))
	check(t, err)
	tables, _ := types.Tables()
	k := newKernelMemory(t, types)
	ring := k.umem(ringAt, 0x10000)
	for kind, test := range map[ObjectType]struct {
		object uint64
		want   trace.Kind
	}{
		TypeMR:       {k.add("hns_roce_mr", members{"pbl_mtr": k.add("hns_roce_mtr", members{"umem": ring})}), trace.KindMR},
		TypeDCAChunk: {k.add("dca_mem", members{"pages": ring}), trace.KindDCAPool},
	} {
		table := findTable(tables, HNS, kind)
		got := table.Describe(k.walk(table, k.add("ib_uobject", members{"object": test.object})))
		if !slices.Equal(got.Rings, []Ring{{Kind: test.want, Address: ringAt, Bytes: 0x10000, Backing: Pinned, Umem: ring}}) {
			t.Errorf("%s: got %+v", test.want, got)
		}
	}
}

func FuzzBTF(f *testing.F) {
	f.Add(openEulerHNS(f))
	f.Add([]byte("\x7fELF\x02\x01\x01"))
	path := filepath.Join(f.TempDir(), "vmlinux")
	f.Fuzz(func(t *testing.T, data []byte) {
		check(t, os.WriteFile(path, data, 0o644))
		types, err := LoadFrom(path, path)
		if err != nil {
			if !strings.Contains(err.Error(), path) {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		_, _ = types.Core()
		tables, _ := types.Tables()
		for _, table := range tables {
			if len(table.Paths) > MaxFields || len(table.Ranges) > MaxRanges {
				t.Errorf("the walker has no room for %+v", table)
			}
		}
	})
}

// BenchmarkTables is the share of this package in the time to start tracing.
func BenchmarkTables(b *testing.B) {
	sys := sysfs(b, withCore(b, map[string][]byte{"mlx5_ib": rawBTF(b, current.file(b, MLX5))}), nil)
	for b.Loop() {
		types, err := loadAt(b, sys, "")
		check(b, err)
		_, err = types.Core()
		check(b, err)
		types.Tables()
	}
}
