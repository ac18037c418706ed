package main

import (
	"github.com/spf13/pflag"

	"qtrace/cmd/qtrace/internal/outfile"
	"qtrace/output"
)

// declareLong is for the commands that can show what ls found.
func (f *reportFlags) declareLong(flags *pflag.FlagSet) {
	flags.BoolVarP(&f.long, "long", "l", false, "give each buffer that ls found a row, even where many are alike")
}

// options are those of outputOptions, with what the flags add.
func (f *reportFlags) options(out *outfile.File) output.Options {
	options := outputOptions(out)
	options.Long = f.long
	return options
}
