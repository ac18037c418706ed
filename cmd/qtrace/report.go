package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func reportCommand() command {
	return command{
		name: "report",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
