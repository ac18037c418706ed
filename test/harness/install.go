package harness

import (
	"fmt"
	"strings"

	"qtrace/test/guest"
)

// In a guest whose modules have no BTF, the qtrace on the PATH adds --btf.
const (
	ModuleTypes = "/run/btf" // the folder that it gives
	bareFolder  = "/run/bare"
	bareQtrace  = bareFolder + "/qtrace"
	// Bare goes before a command in any guest, and keeps --btf from being added.
	Bare = "PATH=" + bareFolder + ":$PATH "
)

// ModulesHaveBTF reports whether the guest's kernel reads types from modules, as from Linux 5.11.
func (g *Guest) ModulesHaveBTF() bool {
	g.T.Helper()
	types, err := g.Kernel.ModuleTypes()
	Must(g.T, err)
	return len(types) == 0
}

const withTypes = `#!/bin/sh
case " $* " in *" --btf"*) ;; *) case $1 in run | attach | ls | warm | top | serve | doctor)
	command=$1; shift; set -- "$command" --btf ` + ModuleTypes + ` "$@"
esac esac
exec ` + bareQtrace + ` "$@"
`

// installQtrace puts qtrace on the PATH, with the types of the modules if they lack their own.
func (g *Guest) installQtrace() {
	g.T.Helper()
	path := Qtrace(g.T)
	if _, done := g.installed.Load(path); done {
		return
	}
	g.Install(path)
	types, err := g.Kernel.ModuleTypes()
	if Must(g.T, err); len(types) == 0 {
		return
	}
	script := []string{fmt.Sprintf("set -e; mkdir %s %s; mv /run/bin/qtrace %s", ModuleTypes, bareFolder, bareQtrace)}
	for module, file := range types {
		script = append(script, fmt.Sprintf("install -m 644 %s %s/%s.ko", guest.Quote(file), ModuleTypes, module))
	}
	g.Run(strings.Join(script, "; ") + "; printf %s " + guest.Quote(withTypes) + " >/run/bin/qtrace; chmod 755 /run/bin/qtrace")
}
