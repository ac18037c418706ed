package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func completionCommand() command {
	return command{
		name: "completion",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
