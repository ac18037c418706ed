package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func topCommand() command {
	return command{
		name: "top",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
