package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func serveCommand() command {
	return command{
		name: "serve",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
