package harness

import (
	"strings"

	"qtrace/test/guest"
)

// AsNobody runs a program without root, with only the given capabilities.
func AsNobody(capabilities ...string) string {
	list := strings.Join(append([]string{"-all"}, capabilities...), ",+")
	return "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=" + list + " --ambient-caps=" + list + " "
}

// WithoutBTF runs a command where the kernel seems to have no BTF.
func WithoutBTF(command string) string {
	return "unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && exec " + command + "'"
}

// RunToReport is the start of a command that leaves its report in ReportFile.
const RunToReport = "exec qtrace run --format json -o report.json "

func cutVariables(command string) (variables, rest string) {
	for {
		word, after, _ := strings.Cut(command, " ")
		if !strings.Contains(word, "=") {
			return variables, command
		}
		variables, command = variables+word+" ", after
	}
}

// Sequence makes one command of several, which stops at the first that fails.
// Starting qtrace is what takes the time in an emulator.
func Sequence(commands ...string) string {
	return "sh -ec " + guest.Quote(strings.Join(commands, "\n"))
}

// LargeRing holds all that the scale tests send, however little the reader runs.
const LargeRing = "--ring-size 128M "
