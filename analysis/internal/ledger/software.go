package ledger

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"qtrace/trace"
)

// Software is what the names of a process's mappings say of the code in it.
type Software struct {
	Verbs    bool // libibverbs
	RDMACore int  // its major version, or 0 if the file's name does not say
	NCCL     bool // or RCCL, its port
	Python   bool
}

var (
	// rdma-core puts its own version after that of the ABI, as in libibverbs.so.1.14.44.0.
	verbsFile  = regexp.MustCompile(`^libibverbs[^.]*\.so(?:\.1\.\d+\.(\d+)\.)?`)
	pythonFile = regexp.MustCompile(`^(lib)?python\d`)
)

// Software returns what s has mapped so far.
func (s *Space) Software() Software { return s.software }

func (s *Space) noteSoftware(mappingName string) {
	switch file := path.Base(mappingName); {
	case strings.HasPrefix(file, "libnccl"), strings.HasPrefix(file, "librccl"):
		s.software.NCCL = true
	case pythonFile.MatchString(file):
		s.software.Python = true
	case verbsFile.MatchString(file):
		s.software.Verbs = true
		s.software.RDMACore, _ = strconv.Atoi(verbsFile.FindStringSubmatch(file)[1])
	}
}

// CalledByVerbs reports whether libibverbs made the call that has this stack.
func CalledByVerbs(stack *trace.Stack) bool {
	return stack != nil && slices.ContainsFunc(stack.Frames, func(f trace.Frame) bool {
		return strings.HasPrefix(f.Function, "ibv_") || verbsFile.MatchString(path.Base(f.File))
	})
}
