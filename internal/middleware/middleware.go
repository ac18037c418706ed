// Package middleware knows the libraries through which applications reach RDMA.
// Their frames are no call site, but a report says through which a call came.
package middleware

import (
	"path"
	"regexp"
)

// RDMACM is the name of the library that sets connections up.
const RDMACM = "librdmacm"

// A library is known by its files or, where it is linked into the program, by the names of its functions.
type library struct {
	name             string
	files, functions *regexp.Regexp
}

var libraries = []library{
	{RDMACM, regexp.MustCompile(`^lib(rdmacm|rspreload)\.so`), nil},
	{
		"UCX", regexp.MustCompile(`^libuc[mpst](_\w+)?\.so`),
		regexp.MustCompile(`^uc[mpst]_`),
	},
	{"UCC", regexp.MustCompile(`^libucc(_\w+)?\.so`), nil},
	{
		"libfabric", regexp.MustCompile(`^lib(fabric|[\w.-]+-fi)\.so`),
		// The functions of its headers are inline, and are frames of their own in a program that is not optimized.
		regexp.MustCompile(`^(ofi_|vrb_|fi_(mr_reg(v|attr)?|close|(cq|av|eq|cntr)_open|endpoint2?|passive_ep|enable|control|domain2?|fabric|` +
			`connect|accept|t?(send|recv|inject)(v|msg|data)?|(read|write)(v|msg|data)?|cq_s?read(from|err)?)$)`),
	},
	{
		// Open MPI with its components, MPICH and its descendants, and OpenSHMEM.
		"MPI", regexp.MustCompile(`^(lib(mpi(_\w+|ch\w*|fort|cxx)?|open-(pal|rte)|oshmem|mca_\w+)|mca_\w+)\.so`),
		regexp.MustCompile(`^(P?MPIX?_[A-Z][a-z]|MPI(D|DI|R|C)_|ompi_|opal_|mca_(pml|btl|bml|mtl|osc|coll|rcache|mpool)_)`),
	},
}

// Of returns the name of the library that a function of a file belongs to, or "".
func Of(file, function string) string {
	file = path.Base(file)
	for _, l := range libraries {
		if l.files.MatchString(file) {
			return l.name
		}
	}
	for _, l := range libraries {
		if l.functions != nil && l.functions.MatchString(function) {
			return l.name
		}
	}
	return ""
}
