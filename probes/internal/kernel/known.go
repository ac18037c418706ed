package kernel

import (
	"sync/atomic"
)

// KnownPlaces is how many stacks a [KnownTable] holds. Those of one key share [KnownWays] adjacent places.
const KnownPlaces = int(KnownSets * KnownWays)

// KnownTable is the table of bpf/hooks/known_stacks.h.
type KnownTable bpfKnownTable

// KnownTable returns the table that the programs read, which is valid until [Kernel.Close].
func (k *Kernel) KnownTable() *KnownTable {
	return As[KnownTable](k.bss[k.spec.Variables[bpfVarKnownStacks].Offset:])
}

// Proof is what a walk of a stack depended on, beside the registers of its key.
type Proof struct {
	UsesFP, UsesLR bool
	Words          []StackWord // in order of offset
}

// StackWord is a word at so many bytes from the stack pointer.
type StackWord struct{ Offset, Value uint64 }

func mix(hash, word uint64) uint64 {
	hash = (hash + word) * 0x9e3779b97f4a7c15
	return hash ^ hash>>32
}

// Key returns what the table finds a stack by, and the first of the places for that key.
func (s *Stack) Key() (key uint64, firstPlace int) {
	key = mix(mix(mix(0, uint64(s.Tgid)), s.Ip), s.Sp)
	return key, int(key % uint64(KnownSets) * uint64(KnownWays))
}

// Set makes a stack known by a number. It changes nothing and returns false if the proof does not fit.
func (t *KnownTable) Set(place int, number uint32, regs *Stack, proof Proof) bool {
	const wordBytes, all = 8, ^uint64(0)
	key, _ := regs.Key()
	stack := bpfKnownStack{Number: number}
	if proof.UsesFP {
		stack.FpMask = all
	}
	if proof.UsesLR {
		stack.LrMask = all
	}
	stack.Hash = mix(mix(mix(key, uint64(number)), regs.Fp&stack.FpMask), regs.Lr&stack.LrMask)
	var run *bpfKnownRun
	for _, word := range proof.Words {
		at := word.Offset / wordBytes
		if word.Offset%wordBytes != 0 || at != uint64(uint16(at)) {
			return false
		}
		if run == nil || int(run.Count) == len(run.Slots) || at-uint64(run.First) >= uint64(KnownRunWords) {
			if int(stack.Count) == len(stack.Runs) {
				return false
			}
			run = &stack.Runs[stack.Count]
			run.First = uint16(at)
			stack.Count++
		}
		run.Last = uint8(at - uint64(run.First))
		run.Slots[run.Count] = run.Last
		run.Count++
		stack.Hash = mix(stack.Hash, word.Value)
	}
	t.Stacks[place] = stack
	atomic.StoreUint64(&t.Keys[place], key)
	return true
}

// Clear has the stack at a place copied whole again.
func (t *KnownTable) Clear(place int) { atomic.StoreUint64(&t.Keys[place], 0) }
