// Package packaging tests what scripts/dist builds, as a user gets it.
package packaging

import (
	"debug/elf"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
)

// shell runs a bash script in a folder, with the arguments as $1 and on.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", script, args, err, out, &stderr)
	}
	return string(out)
}

func only(t *testing.T, dir, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) != 1 {
		t.Fatalf("%s matches %q", pattern, paths)
	}
	return paths[0]
}

// snapshot commits the files of the checkout as they are now to a new repository.
func snapshot(t *testing.T) (url, commit string) {
	t.Helper()
	need.Program(t, "git")
	dir := t.TempDir()
	return "file://" + dir, strings.TrimSpace(shell(t, "..", `
		export GIT_CONFIG_GLOBAL=/dev/null GIT_DIR=$1
		git init -q --bare
		git --work-tree=. add .
		git --work-tree=. -c user.name=test -c user.email=test@localhost commit -q -m Snapshot
		git rev-parse HEAD`, dir))
}

func TestPackages(t *testing.T) {
	need.Slow(t)
	url, commit := snapshot(t)
	first, second := t.TempDir(), t.TempDir()
	shell(t, first, `git clone -q "$1" . && make dist`, url)
	dist := filepath.Join(first, "dist")

	root := t.TempDir()
	need.Program(t, "dpkg")
	const dpkg = `PATH=$PATH:/usr/sbin:/sbin dpkg --root "$PWD" --log /dev/null --force-not-root `
	shell(t, root, "mkdir -p var/lib/dpkg && "+dpkg+`--install "$1"`, only(t, dist, "*_"+runtime.GOARCH+".deb"))
	installed := filepath.Join(root, "usr/bin/qtrace")

	t.Run("another builder gets the same bytes", func(t *testing.T) {
		shell(t, second, `umask 077; git clone -q "$1" other; TZ=Asia/Tokyo GOAMD64=v3 GOFLAGS=-tags=netgo other/scripts/dist`, url)
		shell(t, dist, `sha256sum --check --quiet SHA256SUMS; diff -r . "$1/other/dist"`, second)
	})
	t.Run("every format has every file", func(t *testing.T) { checkContents(t, dist) })
	t.Run("the image has both programs", func(t *testing.T) { checkImage(t, dist) })
	t.Run("the .deb runs verify", func(t *testing.T) { checkProgram(t, installed, commit) })
	t.Run("go install runs verify", func(t *testing.T) {
		bin, clone := t.TempDir(), t.TempDir()
		shell(t, clone, `git clone -q "$1" . && GOFLAGS= GOBIN=$2 go install -trimpath -buildvcs=true ./cmd/qtrace && rm -rf "$PWD"`, url, bin)
		checkProgram(t, filepath.Join(bin, "qtrace"), commit)
	})
	t.Run("the manual page has all of the help", func(t *testing.T) { checkManual(t, root) })
	t.Run("bash completes", func(t *testing.T) {
		checkCompletion(t, root, "source "+root+"/usr/share/bash-completion/completions/qtrace", "bash", "--norc")
	})
	t.Run("zsh completes", func(t *testing.T) {
		checkCompletion(t, root, "bindkey -e; fpath+="+root+"/usr/share/zsh/vendor-completions; autoload compinit; compinit -uD", "zsh", "-f")
	})
	t.Run("removal leaves nothing", func(t *testing.T) {
		if left := shell(t, root, dpkg+"--remove qtrace >&2; find . -path ./var -prune -o ! -type d -print"); left != "" {
			t.Errorf("left:\n%s", left)
		}
	})
}

func checkContents(t *testing.T, dist string) {
	need.Program(t, "rpm")
	for _, arch := range []struct {
		deb, rpm string
		machine  elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		dir := t.TempDir()
		shell(t, dir, `mkdir tar rpm
			tar -C tar --strip-components=1 -xf "$1"
			dpkg-deb -x "$2" deb
			rpm2archive - <"$3" | tar -C rpm -xz
			diff -r tar rpm/usr
			mv deb/usr/share/zsh/{vendor-completions,site-functions}
			diff -r tar deb/usr
			cd tar
			ls lib/systemd/system/qtrace.service include/qtrace.h share/doc/qtrace/docs/install.md
			grep -q github.com/cilium/ebpf share/doc/qtrace/copyright`,
			only(t, dist, "*-"+arch.deb+".tar.gz"), only(t, dist, "*_"+arch.deb+".deb"), only(t, dist, "*."+arch.rpm+".rpm"))

		program, err := elf.Open(filepath.Join(dir, "tar/bin/qtrace"))
		if err != nil {
			t.Fatal(err)
		}
		dynamic := slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if err := program.Close(); err != nil || program.Machine != arch.machine || dynamic {
			t.Errorf("the program for %s is for %s, and dynamic: %t (%v)", arch.deb, program.Machine, dynamic, err)
		}
	}
}

// checkProgram runs an installed qtrace far from any checkout.
func checkProgram(t *testing.T, path, commit string) {
	empty := t.TempDir()
	if version := shell(t, empty, `env -i "$1" version`, path); !strings.Contains(version, "(commit "+commit+")") {
		t.Errorf("version is %q, want the commit %s", version, commit)
	}
	need.Root(t)
	var result struct {
		Scenarios []struct {
			Name, Skipped string
			OK            bool
		}
	}
	if err := json.Unmarshal([]byte(shell(t, empty, `env -i "$1" verify --format json`, path)), &result); err != nil {
		t.Fatal(err)
	}
	ran := 0
	for _, s := range result.Scenarios {
		if s.Skipped == "" {
			if ran++; !s.OK {
				t.Errorf("scenario %s failed", s.Name)
			}
		}
	}
	if left, _ := os.ReadDir(empty); ran < 2 || len(left) > 0 {
		t.Errorf("%d scenarios ran, and left %v", ran, left)
	}
}

func checkManual(t *testing.T, root string) {
	need.Program(t, "mandoc")
	page := shell(t, root, `page=usr/share/man/man1/qtrace.1.gz; mandoc -T lint -W warning $page >&2; mandoc -T ascii -O width=1000 $page`)
	page = strings.Join(strings.Fields(regexp.MustCompile(".\b").ReplaceAllString(page, "")), " ")
	_, page, _ = strings.Cut(page, " COMMANDS ")

	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  `).FindAllStringSubmatch(shell(t, root, "usr/bin/qtrace help"), -1)
	if len(commands) < 9 {
		t.Fatalf("the help lists only %q", commands)
	}
	for _, command := range commands {
		// Each piece must follow the one before, so that it is under the right command.
		for line := range strings.Lines(shell(t, root, `usr/bin/qtrace help "$1"`, command[1])) {
			piece := strings.Join(strings.Fields(strings.TrimPrefix(line, "Usage:")), " ")
			if flag := regexp.MustCompile(`^  (?:-., |    )(--[a-z-]+)`).FindStringSubmatch(line); flag != nil {
				piece = flag[1]
			} else if piece == "Flags:" || strings.HasPrefix(line, "        ") {
				continue
			}
			var found bool
			if _, page, found = strings.Cut(page, piece); !found {
				t.Fatalf("under %s, the page lacks %q", command[1], piece)
			}
		}
	}
}
