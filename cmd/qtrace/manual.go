package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func manualCommand() command {
	return command{
		name: "manual",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
