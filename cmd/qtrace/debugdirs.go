package main

import (
	"errors"

	"github.com/spf13/pflag"
)

// declareDebugDirs adds --debug-dir, which may be repeated.
func declareDebugDirs(flags *pflag.FlagSet, dirs *[]string) {
	flags.Var(&parsedValue{parse: func(dir string) error {
		if dir == "" {
			return errors.New("no folder given")
		}
		*dirs = append(*dirs, dir)
		return nil
	}}, "debug-dir", "take names and lines from the debug files in `DIR` too; may be repeated")
}
