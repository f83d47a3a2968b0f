package main

import (
	"os/user"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/control"
)

type accessFlags struct {
	group string
	uids  []uint
}

func (f *accessFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.group, "socket-group", "", "also admit the members of a `GROUP`, given by name or number")
	cmd.Flags().UintSliceVar(&f.uids, "allow-uid", nil, "also admit the user with this `UID`; repeatable")
	cmd.Flags().Lookup("allow-uid").DefValue = ""
}

func (f *accessFlags) options(cmd *cobra.Command) (opts []control.ListenOption, err error) {
	for _, uid := range f.uids {
		opts = append(opts, control.WithUsers(int(uid)))
	}
	if f.group == "" {
		return opts, nil
	}
	number := f.group
	if group, err := user.LookupGroup(f.group); err == nil {
		number = group.Gid
	}
	gid, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return nil, usageError(cmd, "--socket-group: there is no group %q", f.group)
	}
	return append(opts, control.WithGroup(int(gid))), nil
}
