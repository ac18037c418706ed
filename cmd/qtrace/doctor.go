package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func doctorCommand() command {
	return command{
		name: "doctor",
		setUp: func(*pflag.FlagSet) action {
			return func([]string) error { return errors.New("not implemented yet") }
		},
	}
}
