package image

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"qtrace/internal/need"
)

// debugger runs a program of either architecture under qemu-user, and drives
// it by GDB's remote protocol. The emulator gives the program its own
// addresses, so /proc shows its mappings and memory as for a native one.
type debugger struct {
	tb      testing.TB
	arch    arch
	pid     int
	conn    net.Conn
	replies *bufio.Reader
	memory  *os.File
}

func debug(tb testing.TB, a arch, path string) *debugger {
	tb.Helper()
	cpu, _, _ := strings.Cut(a.triplet, "-")
	dir, err := os.MkdirTemp(buildDir, "") //nolint:usetesting // the path of a socket must be short
	check(tb, err)
	socket := filepath.Join(dir, "gdb")
	cmd := exec.Command(need.Program(tb, "qemu-"+cpu), "-cpu", "max", "-L", "/usr/"+a.triplet, "-g", socket, path)
	// Either would take a goroutine off its stack.
	cmd.Env = []string{"GODEBUG=asyncpreemptoff=1", "GOGC=off"}
	cmd.Stderr = os.Stderr
	check(tb, cmd.Start())
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	d := &debugger{tb: tb, arch: a, pid: cmd.Process.Pid}
	deadline := time.Now().Add(2 * time.Minute)
	for d.conn, err = net.Dial("unix", socket); err != nil && time.Now().Before(deadline); d.conn, err = net.Dial("unix", socket) {
		time.Sleep(5 * time.Millisecond)
	}
	check(tb, err)
	d.replies = bufio.NewReader(d.conn)
	d.memory, err = os.Open(fmt.Sprintf("/proc/%d/mem", d.pid))
	check(tb, err)
	tb.Cleanup(func() { _, _ = d.conn.Close(), d.memory.Close() })
	d.ask("?")
	return d
}

func (d *debugger) ask(request string) string {
	var sum byte
	for _, b := range []byte(request) {
		sum += b
	}
	check(d.tb, d.conn.SetDeadline(time.Now().Add(2*time.Minute))) // for a hang
	_, err := fmt.Fprintf(d.conn, "$%s#%02x", request, sum)
	check(d.tb, err)
	reply, err := d.replies.ReadString('#')
	check(d.tb, err)
	_, err = d.replies.Discard(2)
	check(d.tb, err)
	_, err = d.conn.Write([]byte("+"))
	check(d.tb, err)
	_, reply, _ = strings.Cut(reply[:len(reply)-1], "$")
	return reply
}

// runTo continues to an address, and returns the thread that got there.
func (d *debugger) runTo(address uint64) string {
	d.ask(fmt.Sprintf("Z0,%x,4", address))
	stop := d.ask("c")
	_, thread, ok := strings.Cut(stop, "T05thread:")
	if !ok {
		d.tb.Fatalf("the program stopped with %q before it reached %#x", stop, address)
	}
	d.ask(fmt.Sprintf("z0,%x,4", address))
	return strings.TrimSuffix(thread, ";")
}

func (d *debugger) step(thread string) { d.ask("vCont;s:" + thread) }

func (d *debugger) registers() Registers {
	data, err := hex.DecodeString(d.ask("g"))
	check(d.tb, err)
	register := func(i int) uint64 { return binary.LittleEndian.Uint64(data[8*i:]) }
	if d.arch == arm64 {
		return Registers{IP: register(32), SP: register(31), FP: register(29), LR: register(30)}
	}
	return Registers{IP: register(16), SP: register(7), FP: register(6)}
}

// read returns up to n bytes, as far as they are mapped.
func (d *debugger) read(address uint64, n int) []byte {
	data := make([]byte, n)
	n, _ = d.memory.ReadAt(data, int64(address))
	return data[:n]
}

// mapping is a range of a file in the program's memory.
type mapping struct {
	start, end, offset uint64
	path               string
}

func (d *debugger) mappings() (files []mapping) {
	proc, err := procfs.NewProc(d.pid)
	check(d.tb, err)
	maps, err := proc.ProcMaps()
	check(d.tb, err)
	for _, m := range maps {
		// The emulator only reads the program's code, so any mapping may hold some.
		if m.Inode != 0 && m.Perms.Read && !m.Perms.Write {
			files = append(files, mapping{uint64(m.StartAddr), uint64(m.EndAddr), uint64(m.Offset), m.Pathname})
		}
	}
	return files
}

// addressOf returns where an offset of a file is mapped.
func (d *debugger) addressOf(path string, offset uint64) uint64 {
	img := open(d.tb, path)
	address, _ := img.codeAddress(offset)
	for _, m := range d.mappings() {
		if m.path == path {
			return m.start + address - img.Segments()[0].Address
		}
	}
	d.tb.Fatalf("%s is not mapped", path)
	return 0
}

// locator finds the files that are mapped now.
func (d *debugger) locator() Locator {
	mappings := d.mappings()
	images := make([]*Image, len(mappings))
	return func(pc uint64) (*Image, uint64) {
		for i := range mappings {
			if m := &mappings[i]; pc-m.start < m.end-m.start {
				if images[i] == nil {
					images[i] = open(d.tb, m.path)
				}
				return images[i], m.offset + pc - m.start
			}
		}
		return nil, 0
	}
}

// moment is a thread between two instructions.
type moment struct {
	regs  Registers
	stack []byte
	// calls are the instruction pointer and the return addresses of the calls
	// that the debugger saw and that have not returned, innermost first.
	calls []uint64
}

// follow steps through one call of the function at an address, and returns
// the moment before each instruction. It runs through the functions at skip.
func (d *debugger) follow(address uint64, skip ...uint64) (moments []moment) {
	const stackBytes = 16 << 10
	thread := d.runTo(address)
	regs := d.registers()
	for calls := []uint64{d.returnAddress(regs)}; len(calls) > 0; {
		moments = append(moments, moment{regs, d.read(regs.SP, stackBytes), append([]uint64{regs.IP}, calls...)})
		isCall, isReturn := d.decode(regs.IP)
		d.step(thread)
		switch regs = d.registers(); {
		case slices.Contains(skip, regs.IP):
			thread = d.runTo(d.returnAddress(regs))
			regs = d.registers()
		case isCall:
			calls = append([]uint64{d.returnAddress(regs)}, calls...)
		case isReturn && regs.IP != calls[0]:
			d.tb.Fatalf("returned to %#x, with the calls %#x open", regs.IP, calls)
		case isReturn:
			calls = calls[1:]
		}
	}
	return moments
}

// returnAddress is right at the first instruction of a function.
func (d *debugger) returnAddress(regs Registers) uint64 {
	if d.arch == arm64 {
		return regs.LR
	}
	return binary.LittleEndian.Uint64(d.read(regs.SP, 8))
}

func (d *debugger) decode(address uint64) (isCall, isReturn bool) {
	code := d.read(address, 4)
	if d.arch == arm64 {
		word := binary.LittleEndian.Uint32(code)
		return word>>26 == 0b100101 || word>>10 == 0xd63f0000>>10, word>>12 == 0xd65f0000>>12
	}
	for code[0]&0xf0 == 0x40 || code[0] == 0x67 || code[0] == 0xf3 { // prefixes
		code = code[1:]
	}
	return code[0] == 0xe8 || code[0] == 0xff && code[1]&0x38 == 0x10, code[0] == 0xc3
}
