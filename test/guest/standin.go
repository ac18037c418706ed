package guest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// Standin returns the path of the stand-in driver, built with BTF for the
// kernel from the sources in test/standin.
func (k *Kernel) Standin() (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	source := filepath.Join(root, "test/standin")
	entries, err := os.ReadDir(source)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	sum.Write([]byte(k.Release))
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(source, entry.Name()))
		if err != nil {
			return "", err
		}
		sum.Write(text)
	}

	name := k.cacheName(fmt.Sprintf("standin-%x", sum.Sum(nil)[:6]))
	dir, err := cached(name, "building the stand-in driver for "+k.Release, func(dir string) error {
		if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
			return err
		}
		return k.compile(dir, []string{"standin.ko", "ib_peer.ko"})
	})
	return filepath.Join(dir, "standin.ko"), err
}
