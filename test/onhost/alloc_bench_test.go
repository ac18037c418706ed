package onhost

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
	"qtrace/test/harness"
)

// BenchmarkAllocBesideC allocates and frees a ring with alloc and with a
// provider's calls in C, in alternating batches on one CPU. It reports the
// median time of each, and the median of the batches' ratios.
func BenchmarkAllocBesideC(b *testing.B) {
	for _, path := range []struct {
		name      string
		allocator *alloc.Allocator
	}{
		{"mmap", &alloc.Allocator{}},
		{"mmap-dontfork", &alloc.Allocator{Fork: alloc.DontFork}},
		{"populate", &alloc.Allocator{Populate: true}},
		{"populate-dontfork", &alloc.Allocator{Populate: true, Fork: alloc.DontFork}},
		{"heap", &alloc.Allocator{Backing: alloc.Heap}},
		{"heap-dontfork", &alloc.Allocator{Backing: alloc.Heap, Fork: alloc.DontFork}},
	} {
		for _, kib := range []int{4, 64, 1024, 16384} {
			b.Run(fmt.Sprintf("%s/%dKiB", path.name, kib), func(b *testing.B) {
				allocBesideC(b, path.name, path.allocator, kib<<10)
			})
		}
	}
}

func allocBesideC(b *testing.B, path string, a *alloc.Allocator, size int) {
	// The thread ends with the benchmark, and its affinity with it.
	runtime.LockOSThread()
	var cpus unix.CPUSet
	harness.Must(b, unix.SchedGetaffinity(0, &cpus))
	for cpu := 0; cpus.Count() > 1; cpu++ {
		cpus.Clear(cpu)
	}
	harness.Must(b, unix.SchedSetaffinity(0, &cpus))

	c := exec.Command(harness.Workload(b, "allocbench"))
	c.Stderr = os.Stderr
	requests, err := c.StdinPipe()
	harness.Must(b, err)
	stdout, err := c.StdoutPipe()
	harness.Must(b, err)
	harness.Must(b, c.Start())
	replies := bufio.NewReader(stdout)

	rounds := max(4, min(1000, 64<<20/size))
	var inGo, inC, ratios []float64
	for b.Loop() {
		start := time.Now()
		for range rounds {
			ring, err := a.Alloc(alloc.Spec{Kind: alloc.CQ, Size: size})
			if err == nil {
				err = ring.Free()
			}
			if err != nil {
				b.Fatal(err)
			}
		}
		ours := float64(time.Since(start))
		var theirs float64
		fmt.Fprintln(requests, path, size, rounds)
		_, err := fmt.Fscanln(replies, &theirs)
		harness.Must(b, err)
		inGo, inC, ratios = append(inGo, ours/float64(rounds)), append(inC, theirs/float64(rounds)), append(ratios, ours/theirs)
	}
	harness.Must(b, requests.Close())
	harness.Must(b, c.Wait())
	for unit, values := range map[string][]float64{"ns/op": inGo, "c-ns/op": inC, "go/c": ratios} {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}
