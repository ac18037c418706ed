package onhost

import (
	"fmt"
	"strings"
	"testing"

	"qtrace/test/harness"
)

func TestCommandInheritsAsFromEnv(t *testing.T) {
	harness.Workload(t, "launch")
	harness.Workload(t, "inherited")
	// Each shows is in the account under env, which proves that the settings took effect.
	for _, c := range []struct{ name, shell, settings, shows string }{
		{"nothing", "", "ignore=0 block=0", `^SigIgn:\s+0+$`},
		{"SIGPIPE ignored", "", "ignore=1000", `^SigIgn:\s+0+1000$`},
		{"every signal ignored", "", "ignore=ffffffffffffffff", `^SigIgn:\s+fffffffffffbfeff$`},
		{"every signal blocked", "", "block=ffffffffffffffff", `^SigBlk:\s+fffffffffffbfeff$`},
		{"some of each", "", "ignore=5555555555555555 block=3333333333333333", `^SigBlk:\s+3333`},
		{"descriptors", "exec 3<input 4>>log 5<&3 9<. 200>>log", "", `^fd 200 .*/log$`},
		{"closed input", "", "close=0", `\Afd 1 `},
		{"all three closed", "exec 3<input", "close=0 close=1 close=2", `\Afd 3 `},
		{"null beside closed", "", "null=0 close=1 null=2", `\Afd 0 /dev/null\n.*\nfd 2 /dev/null$`},
		{"limits", "ulimit -Sn 300; ulimit -Ss 4000; ulimit -Sl 64; ulimit -Sc 1; umask 027", "", `^Max open files\s+300 `},
		{"environment", "", "env=Z=1 env=A=2 env=Z=3 env=bare env= env==x env=A=2", `^env Z=1\nenv A=2\nenv Z=3\nenv bare$`},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := harness.Host(t)
			m.Run(fmt.Sprintf(`touch input; %s
				start() { launch %s "env=PATH=$PATH" -- "$(command -v $1)" "${@:2}" inherited account '' 'a b' <input >>log 2>&1; }
				start env; mv account wanted
				start qtrace run --format json -o report.json --record run.qt --`, c.shell, c.settings))
			want := m.Run("cat wanted")
			harness.Must(t, harness.Match(want, c.shows, `^arg inherited$`))
			harness.Equal(t, "what the command inherited", strings.Split(want, "\n"), strings.Split(m.Run("cat account"), "\n"))
			m.Report("report.json").RequireComplete(t)
		})
	}
}

// go install links with no flags.
func TestSignalsAreInheritedFromAPlainBuild(t *testing.T) {
	harness.Workload(t, "launch")
	m, plain := harness.Host(t), harness.PlainQtrace(t)
	for _, settings := range []string{"ignore=1000 block=0", "ignore=5555555555555555 block=3333333333333333", "ignore=aaaaaaaaaaaaaaaa block=cccccccccccccccc"} {
		signals := func(starter string) string {
			return m.Run(fmt.Sprintf(`launch %s "env=PATH=$PATH" -- %s grep -E '^Sig(Ign|Blk)' /proc/self/status`, settings, starter))
		}
		harness.Equal(t, settings, signals("$(command -v env)"), signals(plain+" run -o report --"))
	}
}

func TestCommandIsFoundAsByEnv(t *testing.T) {
	m := harness.Host(t)
	m.Run(`mkdir first second; echo 'echo "$0" "$@"; exit 7' | tee script first/job first/locked >second/job; chmod +x script second/job`)
	for _, c := range []struct{ prefix, command, shows string }{
		{"", "./script a 'b c'", "./script a b c\n7\n"},
		{"PATH=first:second", "job a", "second/job a\n7\n"},
		{"PATH=first:second", "locked", "126\n"},
		{"PATH=first:second", "absent", "127\n"},
		{"unset PATH;", "echo found", "found\n0\n"},
	} {
		for _, starter := range []string{"$(command -v env)", "$(command -v qtrace) run -o report --"} {
			script := fmt.Sprintf("starter=\"%s\"; %s $starter %s 2>errors && echo 0 || echo $?", starter, c.prefix, c.command)
			harness.Equal(t, script, c.shows, m.Run(script))
		}
	}
}
