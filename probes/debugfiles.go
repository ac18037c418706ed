package probes

import (
	"fmt"
	"sync"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/live"
	"qtrace/trace"
)

// DebugFiles names the stacks of a recording after the trace, by their build IDs. It needs
// no privilege, never uses the network, and is safe for concurrent use.
type DebugFiles struct {
	mu    sync.Mutex
	namer *code.Namer
}

// OpenDebugFiles looks in dirs as [Options.DebugDirs] does, then in debuginfod's cache and in /usr/lib/debug.
func OpenDebugFiles(dirs []string) (*DebugFiles, error) {
	found, err := image.NewDebugDirs(dirs)
	if err != nil {
		return nil, err
	}
	return &DebugFiles{namer: code.NewNamer(found)}, nil
}

// Name fills in the functions and lines that a stack lacks; see [trace.Reader.OnStack].
// If the application's call site stays without a name, the error says why.
func (d *DebugFiles) Name(stack *trace.Stack) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.namer.Name(stack)
	switch site, unnamed := code.UnnamedSite(stack); {
	case !unnamed:
		return nil
	case site.BuildID == "":
		return fmt.Errorf("the recording has no build ID for %s", site.File)
	default:
		return fmt.Errorf("no debug file names the code of %s, whose build ID is %s", site.File, site.BuildID)
	}
}

// Close closes the files.
func (d *DebugFiles) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.namer.Close()
}

// withDebugDirs is a machine that also looks for debug files on the tracer's side.
type withDebugDirs struct {
	live.Machine
	dirs *image.DebugDirs
}

func (m withDebugDirs) OpenImage(file decode.ImageFile) code.Image {
	file.DebugDirs = m.dirs
	return m.Machine.OpenImage(file)
}
