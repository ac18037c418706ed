// Package code follows what a process has mapped, and from that turns a copy of
// a stack into named frames and the verb that they are in.
package code

import (
	"os"
	"path"
	"regexp"
	"weak"

	"qtrace/probes/internal/image"
	"qtrace/trace"
)

// Identity tells files apart. The path is part of it because the layers of an
// overlay may use one number for two inodes.
type Identity struct {
	Path   string
	Device uint32
	Inode  uint64
}

// File is a mapped file. Every process that maps it shares what is learnt of it.
type File struct {
	Identity
	// Image is nil unless the file has been mapped as code and could be read.
	Image *image.Image

	library library
	roles   map[uint64]role // by the offset of a function's start
}

// library is the part that a file plays.
type library uint8

const (
	application library = iota
	system
	verbs
	provider
)

var libraryNames = map[library]*regexp.Regexp{
	system:   regexp.MustCompile(`^(ld[-.]|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|rdmacm)(-[0-9.]+)?\.so)`),
	verbs:    regexp.MustCompile(`^libibverbs\.so`),
	provider: regexp.MustCompile(`^lib(.*-rdmav[0-9]+|mlx4|mlx5|efa|hns|mana|ionic)\.so`),
}

// role is what it means for a fault that a function is on its stack.
type role struct {
	verb    trace.Verb
	control bool
}

// IsVerbs reports whether the file is libibverbs.
func (f *File) IsVerbs() bool { return f.library == verbs }

// Read makes a file known as code. open returns it, or nil, and is called only if need be.
func (f *File) Read(open func() *os.File) {
	if f.Image == nil {
		if opened := open(); opened != nil {
			f.Image, _ = image.Open(opened) // its frames then show as file+offset
		}
	}
}

// Files is the files and the stacks of one trace. The zero value is ready for use.
type Files struct {
	// A file that no process maps any more is collected, and its descriptor closed with it.
	known   map[Identity]weak.Pointer[File]
	sweepAt int

	stacks map[string]*trace.Stack
	// lessons counts the changes to any file's roles.
	lessons int
}

// Get returns the file with an identity.
func (fs *Files) Get(identity Identity) *File {
	if file := fs.known[identity].Value(); file != nil {
		return file
	}
	if len(fs.known) >= fs.sweepAt {
		fs.sweep()
	}
	file := &File{Identity: identity}
	for library, name := range libraryNames {
		if name.MatchString(path.Base(identity.Path)) {
			file.library = library
		}
	}
	fs.known[identity] = weak.Make(file)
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

// learn gives a function its role, and those that run in its place.
func (fs *Files) learn(file *File, start uint64, r role) {
	const mostFunctions = 4096
	if _, known := file.roles[start]; known || len(file.roles) >= mostFunctions {
		return
	}
	if file.roles == nil {
		file.roles = map[uint64]role{}
	}
	file.roles[start] = r
	fs.lessons++
	for _, target := range file.Image.TailCalls(start) {
		fs.learn(file, target, r)
	}
}
