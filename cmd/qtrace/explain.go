package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func explainCommand() command {
	return command{
		name: "explain",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
