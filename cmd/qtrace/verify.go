package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func verifyCommand() command {
	return command{
		name: "verify",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
