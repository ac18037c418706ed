package image

import (
	"hash/crc32"
	"io"
	"path"
	"strings"
)

const (
	// systemDebugDir is where distributions install debug files.
	systemDebugDir = "/usr/lib/debug"
	// maxSummedBytes bounds a debug file that only its checksum ties to a program.
	maxSummedBytes = 256 << 20
)

// WantsDebugFile reports whether a separate file could add to what the image knows.
func (img *Image) WantsDebugFile() bool { return !img.hasDWARF() }

// debugLink returns the name and the checksum in .gnu_debuglink. The name is "" unless it is that of a file, with no folder.
func (img *Image) debugLink() (name string, checksum uint32) {
	s, ok := img.section(".gnu_debuglink")
	if !ok {
		return "", 0
	}
	name = img.file.text(s.Off, min(s.Size, maxNameBytes))
	if strings.Contains(name, "/") {
		return "", 0
	}
	return name, uint32(img.file.uint(s.Off+uint64(len(name))&^3+4, 4))
}

// buildIDPath is the place of a debug file below a folder such as /usr/lib/debug, or "".
func buildIDPath(id string) string {
	if len(id) < 4 {
		return ""
	}
	return ".build-id/" + id[:2] + "/" + id[2:] + ".debug"
}

// DebugPaths lists where gdb would look for the debug file of an image that lies at file.
func (img *Image) DebugPaths(file string) (paths []string) {
	if byID := buildIDPath(img.BuildID()); byID != "" {
		paths = append(paths, path.Join(systemDebugDir, byID))
	}
	if name, _ := img.debugLink(); name != "" {
		folder := path.Dir(file)
		for _, p := range []string{path.Join(folder, name), path.Join(folder, ".debug", name), path.Join(systemDebugDir, folder, name)} {
			if p != file {
				paths = append(paths, p)
			}
		}
	}
	return paths
}

// IsDebugFileOf reports whether img has something to add to program, and comes from the same build.
// Where both have a build ID that decides, and otherwise the checksum in the program's debug link.
func (img *Image) IsDebugFileOf(program *Image) bool {
	if img.worth() <= program.worth() {
		return false
	}
	if own, wanted := img.BuildID(), program.BuildID(); own != "" && wanted != "" {
		return own == wanted
	}
	name, checksum := program.debugLink()
	if name == "" || img.file.size > maxSummedBytes {
		return false
	}
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(img.file.reader, 0, int64(img.file.size)))
	return err == nil && sum.Sum32() == checksum
}

// worth ranks the files of one build: stripped, with symbols, with DWARF.
func (img *Image) worth() int {
	if img.hasDWARF() {
		return 2
	}
	if _, ok := img.section(".symtab"); ok {
		return 1
	}
	return 0
}

// UseDebugFile takes debug over, and asks it for the names and lines that img lacks. It must precede the first look-up.
func (img *Image) UseDebugFile(debug *Image) { img.debug = debug }
