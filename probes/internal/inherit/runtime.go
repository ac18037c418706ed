package inherit

import (
	"debug/elf"
	"sync"
	"unsafe"

	"qtrace/probes/internal/entry"
)

// original returns the state that exec gave this process. A program that did not
// begin in package entry gets its signals from the copies that the runtime keeps,
// which the linker lets no package name. That takes a symbol table.
var original = sync.OnceValue(func() *entry.State {
	state := entry.Original
	if !entry.Late {
		return &state
	}
	file, err := elf.Open("/proc/self/exe")
	if err != nil {
		return &state
	}
	defer func() { _ = file.Close() }()
	symbols, _ := file.Symbols()
	var own, handlers, mask elf.Symbol
	for _, symbol := range symbols {
		switch symbol.Name {
		case "qtrace/probes/internal/entry.Original":
			own = symbol
		case "runtime.fwdSig":
			handlers = symbol
		case "runtime.initSigmask":
			mask = symbol
		}
	}
	type handlerTable [entry.LastSignal + 1]uintptr
	if own.Value == 0 || handlers.Size != uint64(unsafe.Sizeof(handlerTable{})) || mask.Size != sigsetBytes {
		return &state
	}
	at := func(symbol elf.Symbol) unsafe.Pointer {
		return unsafe.Add(unsafe.Pointer(&entry.Original), int64(symbol.Value-own.Value))
	}
	for signal, handler := range (*handlerTable)(at(handlers)) {
		if handler == sigIgnore {
			state.Actions[signal].Handler = sigIgnore
		}
	}
	state.Blocked = *(*uint64)(at(mask))
	return &state
})
