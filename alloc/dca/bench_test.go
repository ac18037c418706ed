package dca

import (
	"testing"

	"golang.org/x/sys/unix"
)

// BenchmarkPost sets the attached fast path beside the slow path and two system
// calls: the cheapest there is, and an ioctl, which is how a provider attaches.
func BenchmarkPost(b *testing.B) {
	for _, path := range []struct {
		name string
		qps  int
	}{{"attached", 0}, {"no-table", NoTable}} {
		b.Run(path.name, func(b *testing.B) {
			q := newQP(b, newPool(b, Config{Capacity: path.qps}), PageBytes)
			b.ReportAllocs()
			for b.Loop() {
				if err := q.Post(func(*Ring) {}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.Run("getppid", func(b *testing.B) {
		for b.Loop() {
			unix.Getppid()
		}
	})
	b.Run("ioctl", func(b *testing.B) {
		fd := int(newPool(b, Config{}).TableFile().Fd())
		for b.Loop() {
			if _, err := unix.IoctlGetInt(fd, unix.TIOCINQ); err != nil {
				b.Fatal(err)
			}
		}
	})
}
