package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/internal/spelling"
)

// parse sets the flags from the arguments, as people type them, and returns the other arguments.
func (c command) parse(flags *pflag.FlagSet, args []string) ([]string, error) {
	args, err := c.checkSlips(flags, args)
	if err != nil {
		return nil, err
	}
	err = flags.ParseAll(args, func(flag *pflag.Flag, value string) error { return setFlag(flags, flag, value) })
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return nil, fmt.Errorf("%w%s", err, flagHint(flags, unknown.GetSpecifiedName()))
	} else if err != nil {
		return nil, plainFlagError(err)
	}
	if flags.Lookup("cgroup") != nil {
		return nil, takeProcesses(flags)
	}
	return flags.Args(), nil
}

// foldFlagName makes --Fail_On the same flag as --fail-on.
func foldFlagName(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(spelling.Fold(name))
}

// runs reports whether the command's arguments are another program's command line.
func (c command) runs() bool { return strings.Contains(c.usage, "COMMAND") }

var (
	dateOnly  = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
	timeOfDay = regexp.MustCompile(`^\d\d?:\d\d(:[\d.,]+)?([zZ]|[+-][\d:]+)?$`)
)

// checkSlips refuses what pflag would take for something that was not meant,
// and joins a date and a time that the shell has split.
func (c command) checkSlips(flags *pflag.FlagSet, args []string) ([]string, error) {
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		word, value, hasValue := strings.Cut(args[i], "=")
		// A document's en dash, or the single hyphen of Go's own tools: -output would be -o utput.
		if name := strings.TrimLeft(word, "-–—"); name != word && !strings.HasPrefix(word, "--") && flags.Lookup(name) != nil {
			return nil, fmt.Errorf("%s needs two hyphens: --%s", word, name)
		}
		flag := lookUpFlag(flags, word)
		switch {
		case c.runs() && !strings.HasPrefix(word, "-"):
			return args, nil
		case flag == nil || i+1 == len(args):
			continue
		case flag.NoOptDefVal != "":
			if state, ok := switchStates[strings.ToLower(args[i+1])]; ok && !hasValue && !c.isOperand(args[i+1:]) {
				return nil, fmt.Errorf("%s takes its value after =, as in --%s=%s", word, flag.Name, state)
			}
			continue
		case !hasValue:
			i++
			if value = args[i]; value == "--" || strings.HasPrefix(value, "--") && lookUpFlag(flags, value) != nil {
				placeholder, _ := pflag.UnquoteUsage(flag)
				return nil, fmt.Errorf("%s needs its %s before %s", word, placeholder, value)
			}
		}
		if placeholder, _ := pflag.UnquoteUsage(flag); placeholder == "TIME" && dateOnly.MatchString(value) && i+1 < len(args) && timeOfDay.MatchString(args[i+1]) {
			args = slices.Replace(args, i, i+2, args[i]+" "+args[i+1])
		}
	}
	return args, nil
}

// isOperand reports whether the first of the words, though it reads as a switch's value, is a program or a file.
func (c command) isOperand(words []string) bool {
	if c.runs() {
		return len(words) == 1 || words[0] == "yes" && !slices.Contains(words, "--") // true and false take no arguments
	}
	_, err := os.Stat(words[0])
	return err == nil
}

var switchStates = map[string]string{
	"true": "true", "yes": "true", "on": "true", "1": "true",
	"false": "false", "no": "false", "off": "false", "0": "false",
}

// setFlag gives the flags of pflag's own types the same leeway and plain errors as the others.
func setFlag(flags *pflag.FlagSet, flag *pflag.Flag, value string) error {
	clean, want := value, ""
	switch flag.Value.Type() {
	case "bool":
		if want = "true or false"; switchStates[strings.ToLower(value)] != "" {
			clean = switchStates[strings.ToLower(value)]
		}
	case "duration":
		clean, want = spelling.Duration(value), "a time, such as 500ms, 10s or 5m"
		if strings.Trim(clean, "0123456789.") == "" {
			clean += "s" // as for sleep and timeout
		}
	case "int":
		clean, want = strings.TrimSpace(value), "a whole number"
	}
	err := flags.Set(flag.Name, clean)
	if err != nil && want != "" {
		return fmt.Errorf("--%s: %q is not %s", flag.Name, value, want)
	}
	return err
}

// plainFlagError drops the text in which pflag repeats a bad value.
func plainFlagError(err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if own, ok := errors.AsType[valueError](err); ok {
			return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, own.error)
		}
	}
	return err
}

// takeProcesses treats the arguments of a command that selects processes as those of -p.
func takeProcesses(flags *pflag.FlagSet) error {
	for i, word := range flags.Args() {
		isNumbers := strings.Trim(word, "0123456789, \t\r\n") == ""
		switch {
		case isNumbers && flags.Lookup("listen") != nil && !flags.Changed("pid"):
			return fmt.Errorf("%q may be a port or a process; give --listen or -p", word)
		case isNumbers:
			if err := flags.Set("pid", word); err != nil {
				return plainFlagError(err)
			}
		case i == flags.ArgsLenAtDash() || strings.HasPrefix(word, "./"):
			return fmt.Errorf("unexpected argument %q; qtrace run starts a command", word)
		case strings.HasSuffix(word, ".qt"):
			return fmt.Errorf("unexpected argument %q; qtrace report reads a recording", word)
		default:
			return fmt.Errorf("unexpected argument %q; choose processes by PID, or with --name", word)
		}
	}
	return nil
}
