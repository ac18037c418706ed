package main

import (
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"qtrace/probes"
)

// becomeUser makes a command run as USER[:GROUP], each a name or a number.
func becomeUser(command *probes.Command, spec string) error {
	name, group, hasGroup := strings.Cut(spec, ":")
	account, err := lookUpUser(name)
	if err != nil {
		return err
	}
	groups, _ := account.GroupIds() // a bare number has none
	if hasGroup {
		account.Gid, groups = group, nil
		if found, err := user.LookupGroup(group); err == nil {
			account.Gid = found.Gid
		}
	}

	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return usageErrorf("--user: unknown group %q; give a name from /etc/group or a number", text)
		}
		ids = append(ids, uint32(id))
	}
	command.Credential = &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}
	command.Env = os.Environ()
	if account.Username != "" {
		for _, setting := range [][2]string{{"HOME", account.HomeDir}, {"USER", account.Username}, {"LOGNAME", account.Username}} {
			isOld := func(variable string) bool { return strings.HasPrefix(variable, setting[0]+"=") }
			command.Env = append(slices.DeleteFunc(command.Env, isOld), fmt.Sprintf("%s=%s", setting[0], setting[1]))
		}
	}
	return nil
}

// lookUpUser takes a number that has no account too, with the group of the same number.
func lookUpUser(name string) (*user.User, error) {
	if account, err := user.Lookup(name); err == nil {
		return account, nil
	}
	if _, err := strconv.ParseUint(name, 10, 31); err != nil {
		return nil, usageErrorf("--user: unknown user %q; give a name from /etc/passwd, or UID:GID", name)
	}
	if account, err := user.LookupId(name); err == nil {
		return account, nil
	}
	return &user.User{Uid: name, Gid: name}, nil
}
