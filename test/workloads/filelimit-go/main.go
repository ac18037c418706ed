// Command filelimit-go is filelimit.c with alloc in place of qtrace.h. It also
// makes a DCA pool, whose table must be a file, and says whether that worked.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
	"qtrace/alloc/dca"
)

const doorbells, pages = 4000, 32

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func faults() int64 {
	var usage unix.Rusage
	must(0, unix.Getrusage(unix.RUSAGE_THREAD, &usage))
	return usage.Minflt
}

func main() {
	runtime.LockOSThread()
	limit, early := must(strconv.ParseUint(os.Args[1], 10, 64)), must(strconv.Atoi(os.Args[2]))
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGXFSZ)

	var a alloc.Allocator
	records := must(unix.Mmap(-1, 0, 64*doorbells, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	for i := range doorbells {
		if i == early {
			must(0, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}))
		}
		must(a.Adopt(alloc.Spec{Kind: alloc.Doorbell, Number: uint32(i + 1)}, records[64*i:][:64]))
	}
	ring := must(a.Alloc(alloc.Spec{Kind: alloc.SQ, Number: 17, Name: "tx", Size: pages * os.Getpagesize()})).Bytes()
	_, err := dca.NewPool(dca.Config{})
	fmt.Println("pool:", err)
	if signal.Stop(signals); len(signals) > 0 { // Stop waits for signals that are on their way
		log.Fatal("got SIGXFSZ")
	}

	fmt.Println("ready")
	bufio.NewScanner(os.Stdin).Scan()
	before := faults()
	for i := range pages {
		ring[i*os.Getpagesize()] = 1
	}
	fmt.Println("faults", faults()-before)
}
