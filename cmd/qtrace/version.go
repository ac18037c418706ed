package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/pflag"
)

// release and commit are set by the linker, for builds that Go does not stamp.
var release, commit string

func versionCommand() command {
	return command{
		name:        "version",
		summary:     "Print the version and the commit",
		description: "Prints the version of qtrace, the commit that it was built from, and the platform.",
		example:     "qtrace version",
		setUp: func(*pflag.FlagSet) action {
			return func(args []string) error {
				if err := noArguments(args); err != nil {
					return err
				}
				_, err := fmt.Printf("qtrace %s, %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
				return err
			}
		},
	}
}

// version names this build.
func version() string {
	var module, revision, modified string
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version != "(devel)" {
			module = info.Main.Version
		}
		for _, setting := range info.Settings {
			switch {
			case setting.Key == "vcs.revision":
				revision = setting.Value
			case setting.Key == "vcs.modified" && setting.Value == "true":
				modified = "+changes"
			}
		}
	}
	return fmt.Sprintf("%s (commit %s)", cmp.Or(release, module, "devel"), cmp.Or(commit, revision+modified, "unknown"))
}
