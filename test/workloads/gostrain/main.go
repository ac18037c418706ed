// Gostrain answers as strain.c does, and knows only "TAG touch PAGES". It writes
// each page from a goroutine of its own, while the collector moves stacks.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
)

//go:noinline
func writeEntry(entry []byte, depth int) byte {
	var frame [128]byte
	if depth > 0 {
		frame[depth%len(frame)] = writeEntry(entry, depth-1)
	} else {
		entry[0] = 1
	}
	return frame[depth%len(frame)]
}

func main() {
	page := os.Getpagesize()
	buffer, err := new(alloc.Allocator).Alloc(alloc.Spec{Kind: alloc.SQ, Number: 1, Size: 4096 * page})
	if err != nil {
		log.Fatal(err)
	}
	ring := buffer.Bytes()
	_ = unix.Madvise(ring, unix.MADV_NOHUGEPAGE) // fails where there are none anyway
	fmt.Printf("%d #0\n", os.Getpid())

	var tag, pages int
	for {
		if _, err := fmt.Scanf("%d touch %d\n", &tag, &pages); err != nil {
			return
		}
		var writers sync.WaitGroup
		for i := range pages {
			entry := ring[i*page:]
			writers.Go(func() { writeEntry(entry, i%64) })
			if i%256 == 0 {
				writers.Go(runtime.GC)
			}
		}
		writers.Wait()
		ring = ring[pages*page:]
		fmt.Printf("%d #%d\n", pages, tag)
	}
}
