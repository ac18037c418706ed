package layout

import (
	"os"

	"qtrace/alloc"
)

// sizes is one provider's arithmetic. A ring of no entries is left out.
type sizes struct {
	name string
	cq   func(entries int) Ring
	qp   func(send, recv Work) []Ring // in the order of their addresses
	srq  func(Work) []Ring            // each in a buffer of its own
	rwq  func(Work) Ring
}

const (
	segmentBytes = 16   // a scatter-gather entry
	devicePage   = 4096 // of hns and erdma, whatever the system's is
)

func ring(kind alloc.Kind, entries, stride, align int) Ring {
	return Ring{Kind: kind, Entries: entries, Stride: stride, align: align}
}

// atLeast raises n to floor, unless it is zero.
func atLeast(n, floor int) int {
	if n == 0 {
		return 0
	}
	return max(n, floor)
}

var providers = [...]sizes{
	HNS: {
		name: "hns",
		cq:   func(entries int) Ring { return ring(alloc.CQ, pow2(max(entries, 64)), 64, 0) },
		qp: func(send, recv Work) []Ring {
			entries := pow2(max(send.Depth, 64))
			// A send WQE holds two SGEs; the rest go to the extended area.
			extended := atLeast(pow2(entries*max(send.SGE-2, 0)), 256)
			return []Ring{
				ring(alloc.SQ, entries, 64, devicePage),
				ring(alloc.SGE, extended, segmentBytes, devicePage),
				ring(alloc.RQ, pow2(atLeast(recv.Depth, 64)), listStride(recv), devicePage),
			}
		},
		srq: func(w Work) []Ring {
			return []Ring{ring(alloc.SRQ, pow2(w.Depth), listStride(w), 0), ring(alloc.Index, pow2(w.Depth), 4, 0)}
		},
	},
	Erdma: {
		name: "erdma",
		cq:   func(entries int) Ring { return ring(alloc.CQ, pow2(max(entries, 64)), 32, 0) },
		qp: func(send, recv Work) []Ring {
			return []Ring{ring(alloc.SQ, pow2(4*send.Depth), 32, devicePage), ring(alloc.RQ, pow2(recv.Depth), 32, devicePage)}
		},
	},
	MLX5: {
		name: "mlx5",
		cq:   func(entries int) Ring { return ring(alloc.CQ, pow2(entries+1), 64, 0) },
		qp: func(send, recv Work) []Ring {
			// A WQE has room for a memory-window bind, and is counted in blocks.
			const block, overhead = 64, 192
			blocks := (overhead + segmentBytes*send.SGE + block - 1) / block
			rq, sq := mlx5Receive(alloc.RQ, recv), ring(alloc.SQ, pow2(send.Depth*blocks), block, block)
			// The device addresses a QP in sixty-fourths of its rounded size.
			total := max(rq.Entries*rq.Stride+sq.Entries*block, os.Getpagesize())
			rq.align = max(rq.Stride, block, pow2(total)/64)
			if rq.Entries == 0 {
				sq.align = rq.align
			}
			return []Ring{rq, sq}
		},
		srq: func(w Work) []Ring {
			// Half of the slots form the wait queue.
			return []Ring{ring(alloc.SRQ, pow2(2*w.Depth+1), linkedStride(w, 32), 0)}
		},
		rwq: func(w Work) Ring { return mlx5Receive(alloc.RWQ, w) },
	},
	Mthca: {
		name: "mthca",
		cq:   func(entries int) Ring { return ring(alloc.CQ, pow2(entries+1), 32, 0) },
		qp: func(send, recv Work) []Ring {
			// After the link comes a remote address and the list, or a bind.
			stride := pow2(segmentBytes + max(segmentBytes*(1+max(send.SGE, 1)), 48))
			return []Ring{ring(alloc.RQ, pow2(recv.Depth), linkedStride(recv, 64), 0), ring(alloc.SQ, pow2(send.Depth), stride, stride)}
		},
		srq: func(w Work) []Ring { return []Ring{ring(alloc.SRQ, pow2(w.Depth+1), linkedStride(w, 64), 0)} },
	},
}

// listStride is that of a WQE that is only a scatter list.
func listStride(w Work) int { return segmentBytes * pow2(max(w.SGE, 1)) }

// linkedStride is that of a scatter list after a link to the next WQE.
func linkedStride(w Work, floor int) int { return pow2(max(segmentBytes*(1+w.SGE), floor)) }

func mlx5Receive(kind alloc.Kind, w Work) Ring {
	stride := listStride(w)
	return ring(kind, atLeast(pow2(w.Depth), 64/stride), stride, 0)
}
