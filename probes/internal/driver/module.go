package driver

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// rank decides between modules that define the same driver's structs.
type rank uint8

const (
	builtIn rank = iota
	loaded
	ownsDevice
	fromUser
)

// module is the BTF of one module, or of the kernel.
type module struct {
	name, path string
	rank       rank
	base       *module
	load       func() (*btf.Spec, error)

	parsed *btf.Spec
	err    error
	// markers are the drivers' markers among the module's strings; nil until it is scanned.
	markers []string
}

func newModule(path string, r rank) *module {
	m := &module{name: moduleName(path), path: path, rank: r}
	m.load = m.parse
	return m
}

func (m *module) isCore() bool { return m.name == "ib_core" || strings.HasPrefix(m.name, "ib_uverbs") }

func (m *module) spec() (*btf.Spec, error) {
	if m.parsed == nil && m.err == nil {
		if m.parsed, m.err = m.load(); m.err != nil {
			m.err = fmt.Errorf("read the BTF of %s: %w", m.path, m.err)
		}
	}
	return m.parsed, m.err
}

// mayDefine avoids parsing modules that only use RDMA, such as nvme_rdma.
func (m *module) mayDefine(marker string) bool {
	if m.base == nil || m.parsed != nil {
		return true
	}
	if m.markers == nil {
		m.markers = []string{}
		// A module that was unloaded meanwhile defines nothing.
		data, _ := os.ReadFile(m.path)
		for _, d := range drivers {
			if bytes.Contains(data, []byte(d.marker+"\x00")) {
				m.markers = append(m.markers, d.marker)
			}
		}
	}
	return slices.Contains(m.markers, marker)
}

// find returns the module's own definition of a struct, or nil.
func (m *module) find(name string) (*btf.Struct, error) {
	spec, err := m.spec()
	if err != nil {
		return nil, err
	}
	types, err := spec.AnyTypesByName(name)
	if err != nil && !errors.Is(err, btf.ErrNotFound) {
		return nil, fmt.Errorf("read the BTF of %s: %w", m.path, err)
	}
	for _, t := range types {
		if s, ok := t.(*btf.Struct); ok && !isDeclaration(s) {
			return s, nil
		}
	}
	return nil, nil
}

func (m *module) parse() (*btf.Spec, error) {
	data, err := os.ReadFile(m.path)
	if err != nil {
		return nil, err
	}
	var distilled []byte
	if bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		if data, distilled, err = btfSections(data); err != nil {
			return nil, err
		}
	}
	split, err := isSplit(data)
	if err != nil {
		return nil, err
	}

	var base *btf.Spec
	switch {
	case !split:
	case distilled != nil:
		base, err = btf.LoadSplitSpecFromReader(bytes.NewReader(distilled), nil)
	case m.base == nil:
		err = errors.New("it is a module's, not a kernel's")
	default:
		base, err = m.base.spec()
	}
	if err != nil {
		return nil, err
	}
	return btf.LoadSplitSpecFromReader(bytes.NewReader(data), base)
}

// btfSections returns a module's .BTF. One that was built out of tree may have
// .BTF.base as well, which its types then refer to instead of the kernel's.
func btfSections(file []byte) (types, distilled []byte, err error) {
	f, err := elf.NewFile(bytes.NewReader(file))
	if err != nil {
		return nil, nil, err
	}
	section := f.Section(".BTF")
	if section == nil {
		return nil, nil, errors.New("it has no .BTF section; pahole -J adds one to a module with debug information")
	}
	if types, err = section.Data(); err != nil {
		return nil, nil, err
	}
	if section = f.Section(".BTF.base"); section != nil {
		distilled, err = section.Data()
	}
	return types, distilled, err
}

// isSplit reports whether raw BTF continues other BTF. Only standalone BTF starts with the empty string.
func isSplit(data []byte) (bool, error) {
	const magic = 0xeb9f
	// This is struct btf_header.
	var header struct {
		Magic                                              uint16
		Version, Flags                                     uint8
		Length, TypesAt, TypeBytes, StringsAt, StringBytes uint32
	}
	if _, err := binary.Decode(data, binary.LittleEndian, &header); err != nil || header.Magic != magic {
		return false, errors.New("it is neither raw BTF nor an ELF file; a compressed module must be unpacked first")
	}
	first := uint64(header.Length) + uint64(header.StringsAt)
	return header.StringBytes == 0 || first < uint64(len(data)) && data[first] != 0, nil
}
