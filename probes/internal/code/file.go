// Package code follows what a process has mapped, and from that turns a copy of
// a stack into named frames and the verb that they are in.
package code

import (
	"path"
	"regexp"
	"strings"
	"weak"

	"qtrace/probes/internal/driver"
	"qtrace/trace"
)

// Identity tells files apart. The path is part of it because the layers of an
// overlay may use one number for two inodes.
type Identity struct {
	Path   string
	Device uint32
	Inode  uint64
}

// File is a mapped file. Every process that maps it shares what is known of it.
type File struct {
	Identity
	// Image is nil unless the file has been mapped as code and could be read.
	Image Image

	generation uint32 // of the inode; 0 if it is not known
	library    library
	roles      map[uint64]role // by the offset of a function's start
}

// library is the part that a file plays.
type library uint8

const (
	application library = iota
	system
	verbs
	provider
)

var systemLibrary = regexp.MustCompile(`^(ld[-.]|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|rdmacm)(-[0-9.]+)?\.so)`)

func libraryOf(file string) library {
	switch name := path.Base(file); {
	case systemLibrary.MatchString(name):
		return system
	case strings.HasPrefix(name, "libibverbs.so"):
		return verbs
	case driver.IsProvider(name):
		return provider
	}
	return application
}

// role is what it means for a fault that a function is on its stack.
type role struct {
	verb    trace.Verb
	control bool
}

// IsVerbs reports whether the file is libibverbs.
func (f *File) IsVerbs() bool { return f.library == verbs }

// Files is the files and the stacks of one trace.
type Files struct {
	unwind Unwinder

	// A file that no process maps any more is collected, with its image.
	known   map[Identity]weak.Pointer[File]
	sweepAt int

	cache       stackCache
	chunks      chunks
	stacksKnown knownStacks
	lastVersion uint64 // of any space
	// rolesVersion counts the changes to any file's roles.
	rolesVersion int
}

// NewFiles returns an empty set, whose spaces walk stacks with unwind.
func NewFiles(unwind Unwinder) *Files { return &Files{unwind: unwind, cache: newStackCache()} }

// Get returns the file with an identity.
func (fs *Files) Get(identity Identity) *File {
	if file := fs.known[identity].Value(); file != nil {
		return file
	}
	if len(fs.known) >= fs.sweepAt {
		fs.sweep()
	}
	file := &File{Identity: identity, library: libraryOf(identity.Path)}
	fs.known[identity] = weak.Make(file)
	return file
}

// Renew returns the file that has an identity now. A new file may get the numbers
// of one that was deleted or unmounted, but it then has another generation.
func (fs *Files) Renew(identity Identity, generation uint32) *File {
	file := fs.Get(identity)
	if file.generation != 0 && file.generation != generation {
		delete(fs.known, identity)
		file = fs.Get(identity)
	}
	file.generation = generation
	return file
}

func (fs *Files) sweep() {
	live := map[Identity]weak.Pointer[File]{}
	for identity, pointer := range fs.known {
		if pointer.Value() != nil {
			live[identity] = pointer
		}
	}
	fs.known, fs.sweepAt = live, 2*len(live)+1024
}

// setRole gives a function its role, and also the functions that it tail-calls.
func (fs *Files) setRole(file *File, start uint64, r role) {
	const maxFunctions = 4096
	if _, known := file.roles[start]; known || len(file.roles) >= maxFunctions {
		return
	}
	if file.roles == nil {
		file.roles = map[uint64]role{}
	}
	file.roles[start] = r
	fs.rolesVersion++
	for _, target := range file.Image.TailCalls(start) {
		fs.setRole(file, target, r)
	}
}
