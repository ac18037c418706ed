package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/cmd/qtrace/internal/outfile"
	"qtrace/internal/layout"
)

// stamp starts a file's name. It is the traced host's clock, as in a report, and has no colon, which scp would misread.
const stamp = "2006-01-02T150405.000Z0700"

// Folder is where snapshots go, and how much of them it may hold.
type Folder struct {
	Path     string
	MaxCount int
	MaxBytes uint64
}

// Prepare creates the folder, and checks that it can be written.
func (f Folder) Prepare() error {
	err := f.create()
	if err == nil {
		err = unix.Faccessat(unix.AT_FDCWD, f.Path, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	}
	if err != nil {
		return fmt.Errorf("cannot keep snapshots in %s: %w; choose another folder", f.Path, reasonOf(err))
	}
	return nil
}

func (f Folder) create() error {
	if info, err := os.Stat(f.Path); err == nil && info.IsDir() {
		return nil
	}
	// Those above it are open to all, or the user who ran sudo could not reach it.
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(f.Path)), 0o755); err != nil {
		return err
	}
	err := os.Mkdir(f.Path, 0o700)
	if errors.Is(err, fs.ErrExist) {
		if info, err := os.Stat(f.Path); err == nil && info.IsDir() { // another qtrace has just made it
			return nil
		}
		return unix.ENOTDIR
	}
	if uid, gid, ok := outfile.SudoUser(); ok && err == nil {
		_ = os.Lchown(f.Path, uid, gid) // some file systems have no owners
	}
	return err
}

// reasonOf takes the path out of an error.
func reasonOf(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9.-]`)

// save writes a snapshot under a name that only a whole one has, after it has made room for it.
func (f Folder) save(data []byte, at time.Time, host, cause string) (path string, err error) {
	if uint64(len(data)) > f.MaxBytes {
		return "", fmt.Errorf("it takes %s, and --snapshot-size is %s", layout.Bytes(uint64(len(data))), layout.Bytes(f.MaxBytes))
	}
	host = notInName.ReplaceAllString(host, "-")
	name := fmt.Sprintf("%s_%s_%d_%s.qt", at.Format(stamp), host, os.Getpid(), cause)
	path, unfinished := filepath.Join(f.Path, name), filepath.Join(f.Path, "."+name)
	if err := f.create(); err != nil {
		return "", reasonOf(err)
	}
	if err := f.makeRoom(host, uint64(len(data))); err != nil {
		return "", fmt.Errorf("an old one cannot be removed: %w", reasonOf(err))
	}
	file, err := os.OpenFile(unfinished, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", reasonOf(err)
	}
	if uid, gid, ok := outfile.SudoUser(); ok {
		_ = file.Chown(uid, gid) // some file systems have no owners
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(unfinished, path)
	}
	if err != nil {
		_ = os.Remove(unfinished) // makeRoom removes it in time
		return "", reasonOf(err)
	}
	return path, nil
}

// makeRoom removes this host's oldest snapshots, also those of earlier runs, until one more fits. It touches no other file.
func (f Folder) makeRoom(host string, bytes uint64) error {
	type old struct {
		name  string
		taken time.Time
		bytes uint64
	}
	ours := regexp.MustCompile(`^\.?([^_]+)_` + regexp.QuoteMeta(host) + `_\d+_[a-z-]+\.qt$`)
	entries, err := os.ReadDir(f.Path)
	if err != nil {
		return err
	}
	var found []old
	for _, entry := range entries {
		match := ours.FindStringSubmatch(entry.Name())
		if match == nil || !entry.Type().IsRegular() {
			continue
		}
		taken, err := time.Parse(stamp, match[1])
		if info, gone := entry.Info(); err == nil && gone == nil {
			found, bytes = append(found, old{entry.Name(), taken, uint64(info.Size())}), bytes+uint64(info.Size())
		}
	}
	slices.SortStableFunc(found, func(a, b old) int { return a.taken.Compare(b.taken) })
	for ; len(found) > 0 && (len(found) >= f.MaxCount || bytes > f.MaxBytes); found = found[1:] {
		if err := os.Remove(filepath.Join(f.Path, found[0].name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		bytes -= found[0].bytes
	}
	return nil
}
