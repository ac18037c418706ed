package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxIndexed bounds the entries that are looked at in one folder of [NewDebugDirs] and those below it.
const maxIndexed = 20000

// DebugDirs finds debug files on the tracer's own side: in the folders that the user
// named, and in those where debuginfod's clients keep what they have fetched.
type DebugDirs struct {
	dirs []string
	// The ELF files in the user's folders, wherever they lie and whatever they are called.
	byBuildID, byName map[string][]string
}

// NewDebugDirs indexes the folders, of which any may also be a single file.
func NewDebugDirs(named []string) (*DebugDirs, error) {
	d := &DebugDirs{byBuildID: map[string][]string{}, byName: map[string][]string{}}
	for _, name := range named {
		dir, err := filepath.EvalSymlinks(name)
		if err == nil {
			err = d.index(dir)
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		if err != nil {
			return nil, fmt.Errorf("cannot look for debug files in %q: %w", name, err)
		}
		d.dirs = append(d.dirs, dir)
	}
	for _, dir := range append(debuginfodCaches(), systemDebugDir) {
		if _, err := os.Stat(dir); err == nil && !slices.Contains(d.dirs, dir) {
			d.dirs = append(d.dirs, dir)
		}
	}
	return d, nil
}

func debuginfodCaches() (dirs []string) {
	if dir := os.Getenv("DEBUGINFOD_CACHE_PATH"); dir != "" {
		dirs = append(dirs, dir)
	}
	if dir := os.Getenv("XDG_CACHE_HOME"); dir != "" {
		dirs = append(dirs, filepath.Join(dir, "debuginfod_client"))
	}
	homes := []string{os.Getenv("HOME")}
	if uid := os.Getenv("SUDO_UID"); uid != "" {
		if account, err := user.LookupId(uid); err == nil {
			homes = append(homes, account.HomeDir)
		}
	}
	for _, home := range homes {
		if home != "" {
			dirs = append(dirs, filepath.Join(home, ".cache", "debuginfod_client"), filepath.Join(home, ".debuginfod_client_cache"))
		}
	}
	return dirs
}

func (d *DebugDirs) index(dir string) error {
	seen := 0
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch seen++; {
		case err != nil && path == dir:
			return err
		case err != nil: // the rest may still have what is wanted
		case seen > maxIndexed:
			return fs.SkipAll
		case entry.IsDir() && path != dir && entry.Name() == ".git", entry.IsDir() && path == filepath.Join(dir, ".build-id"):
			return fs.SkipDir
		case !entry.IsDir():
			if img := openPath(path); img != nil {
				id := img.BuildID()
				d.byBuildID[id], d.byName[entry.Name()] = append(d.byBuildID[id], path), append(d.byName[entry.Name()], path)
				_ = img.Close() // it was only read
			}
		}
		return nil
	})
}

// openPath returns nil unless there is an ELF file at path. To open a device could have effects, so it looks first.
func openPath(path string) *Image {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	img, _ := Open(file)
	return img
}

func (d *DebugDirs) pathsOf(id string) []string {
	// A recording may hold any text as an id.
	if buildIDPath(id) == "" || strings.Trim(id, "0123456789abcdef") != "" {
		return nil
	}
	paths := slices.Clone(d.byBuildID[id])
	for _, dir := range d.dirs {
		paths = append(paths, filepath.Join(dir, buildIDPath(id)), filepath.Join(dir, id, "debuginfo"), filepath.Join(dir, id, "executable"))
	}
	return paths
}

// best opens the file with most to tell among those that fit, or returns nil.
func best(paths []string, fits func(*Image) bool) (found *Image) {
	for _, path := range paths {
		img := openPath(path)
		if img != nil && (found == nil || img.worth() > found.worth()) && fits(img) {
			found, img = img, found
		}
		if img != nil {
			_ = img.Close() // it was only read
		}
		if found != nil && found.hasDWARF() {
			break
		}
	}
	return found
}

// For returns the debug file of a program, or nil. A nil DebugDirs has none.
func (d *DebugDirs) For(program *Image) *Image {
	if d == nil {
		return nil
	}
	link, _ := program.debugLink()
	return best(append(d.pathsOf(program.BuildID()), d.byName[link]...), func(img *Image) bool { return img.IsDebugFileOf(program) })
}

// WithBuildID returns a file of that build which has symbols or DWARF, or nil.
func (d *DebugDirs) WithBuildID(id string) *Image {
	return best(d.pathsOf(id), func(img *Image) bool { return img.BuildID() == id && img.worth() > 0 })
}
