package live

import (
	"slices"
	"strings"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/proc"
)

// findDebugFile looks at once, and not when a name is first wanted: by then the process and its root may be gone.
func findDebugFile(program *image.Image, of decode.ImageFile) *image.Image {
	if !program.WantsDebugFile() {
		return nil
	}
	if debug := of.DebugDirs.For(program); debug != nil {
		return debug
	}
	paths := program.DebugPaths(of.Path)
	// The path of a mapping starts at the root of the namespace, and these are followed from that of the process.
	if inside, ok := withinChroot(of); ok {
		paths = append(program.DebugPaths(inside), paths...)
	}
	for _, path := range paths {
		if !mayExist(of.PIDs, path) {
			continue
		}
		wanted := decode.ImageFile{Identity: code.Identity{Path: path, Inode: proc.AnyInode}, PIDs: of.PIDs}
		if debug := openImage(wanted, func(img *image.Image) bool { return img.IsDebugFileOf(program) }); debug != nil {
			return debug
		}
	}
	return nil
}

// withinChroot returns the path of a file as a process sees it that has called chroot.
func withinChroot(file decode.ImageFile) (string, bool) {
	for _, pid := range file.PIDs {
		folder, err := proc.OpenLive(pid)
		if err != nil {
			continue
		}
		view, ok := folder.View()
		if folder.Close(); ok {
			inside, below := strings.CutPrefix(file.Path, view.Root+"/")
			return "/" + inside, below
		}
	}
	return "", false
}

// mayExist saves most paths the copy of the mounts that open would make for them.
func mayExist(pids []int, path string) bool {
	var tried []proc.View
	for _, pid := range withSelf(pids) {
		folder, err := proc.OpenLive(pid)
		if err != nil {
			continue
		}
		view, ok := folder.View()
		found := ok && !slices.Contains(tried, view) && (view.Root != "/" || !folder.Lacks(path))
		folder.Close()
		if found {
			return true
		}
		tried = append(tried, view)
	}
	return false
}
