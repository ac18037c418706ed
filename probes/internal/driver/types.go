package driver

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// Types is the BTF of the kernel and of the RDMA modules that were loaded when
// it was made. It parses each on first use, and is for one goroutine at a time.
type Types struct {
	base *module
	// core are searched for the types that all drivers share, in this order. The last is base.
	core    []*module
	modules []*module
	absent  bool
}

// Load finds the BTF of the running kernel and its RDMA modules. Load again
// after a module comes or goes.
//
// btfDir, unless it is "", holds files that take precedence, each named after
// its module: raw BTF, split or standalone, or a .ko with a .BTF section. A
// file named vmlinux replaces the kernel's own.
func Load(btfDir string) (*Types, error) { return LoadCached(btf.NewCache(), btfDir) }

// LoadCached is Load for a caller that needs the kernel's BTF too, and so saves parsing it twice.
func LoadCached(cache *btf.Cache, btfDir string) (*Types, error) {
	return load("/sys", cache.Kernel, btfDir)
}

// LoadFrom takes the BTF of a kernel and its modules from files.
func LoadFrom(base string, modules ...string) (*Types, error) {
	return loadFiles(newModule(base, fromUser), modules)
}

func load(sysfs string, kernel func() (*btf.Spec, error), btfDir string) (*Types, error) {
	base := &module{name: "vmlinux", path: "the kernel", load: kernel}
	var files []string
	if btfDir != "" {
		entries, err := os.ReadDir(btfDir)
		if err != nil {
			return nil, fmt.Errorf("read BTF directory: %w", err)
		}
		for _, entry := range entries {
			switch path := filepath.Join(btfDir, entry.Name()); {
			case entry.IsDir():
			case moduleName(path) == base.name:
				base = newModule(path, fromUser)
			default:
				files = append(files, path)
			}
		}
	}
	t, err := loadFiles(base, files)
	if err != nil {
		return nil, err
	}

	owners := deviceOwners(sysfs)
	for _, name := range rdmaModules(sysfs) {
		path := filepath.Join(sysfs, "kernel/btf", name)
		if !exists(path) || slices.ContainsFunc(t.modules, func(m *module) bool { return m.name == name }) {
			continue
		}
		m := newModule(path, loaded)
		if owners[name] {
			m.rank = ownsDevice
		}
		t.add(m)
	}
	t.absent = len(t.modules) == 0 && !exists(filepath.Join(sysfs, "module/ib_core")) && !exists(filepath.Join(sysfs, "class/infiniband"))
	return t, nil
}

// loadFiles parses at once, so that a bad file is reported before tracing starts.
func loadFiles(base *module, files []string) (*Types, error) {
	t := &Types{base: base, core: []*module{base}}
	if base.rank == fromUser {
		if _, err := base.spec(); err != nil {
			return nil, err
		}
	}
	for _, path := range files {
		m := newModule(path, fromUser)
		t.add(m)
		if _, err := m.spec(); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *Types) add(m *module) {
	m.base = t.base
	t.modules = append(t.modules, m)
	// A file from the user may hold the types of several modules.
	if m.isCore() || m.rank == fromUser {
		t.core = slices.Insert(t.core, len(t.core)-1, m)
	}
}

// rdmaModules lists the core modules and those that use them. Where the core
// is built in, sysfs does not say who uses it, so it lists all.
func rdmaModules(sysfs string) []string {
	names := []string{"ib_core", "ib_uverbs", "ib_uverbs_support"}
	for _, core := range slices.Clone(names) {
		names = append(names, list(filepath.Join(sysfs, "module", core, "holders"))...)
	}
	if exists(filepath.Join(sysfs, "class/infiniband")) && !exists(filepath.Join(sysfs, "module/ib_core/holders")) {
		names = append(names, list(filepath.Join(sysfs, "kernel/btf"))...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "vmlinux" })
}

// deviceOwners returns the modules behind the present devices: the module of
// each device's parent, and those on top of it, as an RDMA driver is on its NIC's.
func deviceOwners(sysfs string) map[string]bool {
	owners := map[string]bool{}
	class := filepath.Join(sysfs, "class/infiniband")
	for _, device := range list(class) {
		for _, link := range []string{"device/driver/module", "device/module"} {
			target, err := os.Readlink(filepath.Join(class, device, link))
			if err != nil {
				continue
			}
			name := filepath.Base(target)
			owners[name] = true
			for _, holder := range list(filepath.Join(sysfs, "module", name, "holders")) {
				owners[holder] = true
			}
		}
	}
	return owners
}

// modulesDefining returns the modules of the highest rank that define a struct.
func (t *Types) modulesDefining(name string) ([]*module, error) {
	candidates := append(slices.Clone(t.modules), t.base)
	slices.SortStableFunc(candidates, func(a, b *module) int { return cmp.Compare(b.rank, a.rank) })
	var found []*module
	for _, m := range candidates {
		if len(found) > 0 && m.rank < found[0].rank {
			break
		}
		if !m.mayDefine(name) {
			continue
		}
		s, err := m.find(name)
		if err != nil {
			return nil, err
		}
		if s != nil {
			found = append(found, m)
		}
	}
	return found, nil
}

// list returns the names in a directory, and none if it cannot be read.
func list(dir string) []string {
	entries, _ := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// moduleName turns a-b.ko into a_b, as the kernel does.
func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	return strings.ReplaceAll(name, "-", "_")
}
