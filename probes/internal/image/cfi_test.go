package image

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// TestRulesAgreeWithReadelf compares every row of the C library's tables,
// which have far more variety than one run goes through.
func TestRulesAgreeWithReadelf(t *testing.T) {
	for a, registers := range map[arch][2]string{amd64: {"rsp", "rbp"}, arm64: {"sp", "x29"}} {
		t.Run(a.goarch, func(t *testing.T) {
			path := a.libc(t)
			img, file := open(t, path), openELF(t, path)
			sp, fp := registers[0], registers[1]
			var columns []string
			var end uint64
			rows, entries := 0, 0
			for line := range strings.Lines(output(t, "readelf", "--debug-dump=frames-interp,no-follow-links", path)) {
				// A value in another register reads "r9 (r9)".
				cells := slices.DeleteFunc(strings.Fields(line), func(cell string) bool { return cell[0] == '(' })
				switch {
				case len(cells) == 0:
					end = 0
				case strings.Contains(line, " FDE "):
					_, last, _ := strings.Cut(cells[len(cells)-1], "..")
					end, _ = strconv.ParseUint(last, 16, 64)
				case cells[0] == "LOC":
					columns = cells
				default:
					address, err := strconv.ParseUint(cells[0], 16, 64)
					cell := func(name string) string { return cellOf(columns, cells, name) }
					if err != nil || address >= end || cell("CFA") == "exp" {
						continue
					}
					rows++
					r := img.rule(offsetIn(t, file, address))
					if r.base == baseEntry {
						entries++
						checkEntryRow(t, address, cell("ra"))
						continue
					}
					got := [3]string{fmt.Sprintf("%s%+d", map[base]string{baseSP: sp, baseFP: fp}[r.base], r.offset), slotText(r.ra), slotText(r.fp)}
					want := [3]string{cell("CFA"), inFrameOnly(cell("ra")), inFrameOnly(cell(fp))}
					// Some assembly returns through a register other than the link register.
					entry, _ := img.findFDE(address)
					usable := (a == amd64 || entry.cie.returnRegister == arm64LR) && (strings.HasPrefix(want[0], sp) || strings.HasPrefix(want[0], fp)) && (want[1] != "" || a == arm64 && cell("ra")[0] != 'r')
					if usable && got != want || !usable && r.base != baseNone && r.ra.place != lost {
						t.Errorf("at %#x: got %q, want %q", address, got, want)
					}
				}
			}
			if rows < 10000 || entries == 0 || entries > 10 {
				t.Errorf("compared %d rows, and %d are the entries of threads", rows, entries)
			}
		})
	}
}

func cellOf(columns, cells []string, name string) string {
	if i := slices.Index(columns, name); i >= 0 {
		return cells[i]
	}
	return "u"
}

func checkEntryRow(t *testing.T, address uint64, ra string) {
	t.Helper()
	if ra != "u" {
		t.Errorf("at %#x: a thread's entry has the return address %s", address, ra)
	}
}

func slotText(s slot) string {
	if s.place != inFrame {
		return ""
	}
	return fmt.Sprintf("c%+d", s.offset)
}

func inFrameOnly(cell string) string {
	if cell[0] != 'c' {
		return ""
	}
	return cell
}
