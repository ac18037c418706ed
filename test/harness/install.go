package harness

import (
	"fmt"

	"qtrace/test/guest"
)

// BareQtrace is qtrace in a guest whose modules have no BTF, where the one on the PATH adds --btf.
const BareQtrace = "/run/bare/qtrace"

const withTypes = `#!/bin/sh
case " $* " in *" --btf"*) ;; *) case $1 in run | attach | ls | top | serve | doctor)
	command=$1; shift; set -- "$command" --btf /run/btf "$@"
esac esac
exec ` + BareQtrace + ` "$@"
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
	script := "set -e; mkdir /run/btf /run/bare; mv /run/bin/qtrace " + BareQtrace
	for module, file := range types {
		script += fmt.Sprintf("; install -m 644 %s /run/btf/%s.ko", guest.Quote(file), module)
	}
	g.Run(script + "; printf %s " + guest.Quote(withTypes) + " >/run/bin/qtrace; chmod 755 /run/bin/qtrace")
}
