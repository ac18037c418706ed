package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func diffCommand() command {
	return command{
		name: "diff",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
