package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// This file reads a command line as Triton would.

// switchFlag is a bool with Triton's spellings.
type switchFlag bool

func addSwitch(cmd *cobra.Command, value *bool, name string, initial bool, usage string) {
	*value = initial
	cmd.Flags().VarPF((*switchFlag)(value), name, "", usage).NoOptDefVal = "true"
}

func (s *switchFlag) Set(text string) error {
	number, err := strconv.ParseUint(text, 10, 32)
	on, off := slices.Contains([]string{"true", "on"}, strings.ToLower(text)), slices.Contains([]string{"false", "off"}, strings.ToLower(text))
	if err != nil && !on && !off {
		return errors.New("expected true or false")
	}
	*s = switchFlag(on || err == nil && number > 0)
	return nil
}

func (s *switchFlag) String() string { return strconv.FormatBool(bool(*s)) }
func (*switchFlag) Type() string     { return "bool" }

// takesAbbreviations marks a command whose flags may be cut short.
const takesAbbreviations = "abbreviations"

// spellOut completes abbreviated flags, and turns "--flag false" into "--flag=false", for the command that args name.
func spellOut(root *cobra.Command, args []string) (spelt []string, err error) {
	cmd, _, err := root.Find(args)
	if err != nil {
		return args, nil //nolint:nilerr // running the command reports it
	}
	for i := 0; i < len(args); i++ {
		text, isFlag := strings.CutPrefix(args[i], "--")
		if !isFlag {
			spelt = append(spelt, args[i])
			continue
		}
		if text == "" {
			return append(spelt, args[i:]...), nil
		}
		name, _, hasValue := strings.Cut(text, "=")
		flag, err := findFlag(cmd, name)
		if err != nil {
			return nil, usageError(cmd, "%w", err)
		}
		if flag == nil {
			spelt = append(spelt, args[i])
			continue
		}
		arg := "--" + flag.Name + text[len(name):]
		if !hasValue && i+1 < len(args) && takes(flag, args[i+1]) {
			i++
			arg += "=" + args[i]
		}
		spelt = append(spelt, arg)
	}
	return spelt, nil
}

// takes reports whether the argument after a flag is its value.
func takes(flag *pflag.Flag, next string) bool {
	if _, isSwitch := flag.Value.(*switchFlag); isSwitch {
		return new(switchFlag).Set(next) == nil
	}
	return flag.NoOptDefVal == ""
}

// findFlag returns nil if the command has no such flag.
func findFlag(cmd *cobra.Command, name string) (*pflag.Flag, error) {
	found := cmd.Flags().Lookup(name)
	if _, abbreviates := cmd.Annotations[takesAbbreviations]; found != nil || !abbreviates || name == "" || name == "help" {
		return found, nil
	}
	var candidates []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, name) {
			found, candidates = flag, append(candidates, "--"+flag.Name)
		}
	})
	if len(candidates) > 1 {
		return nil, fmt.Errorf("--%s could be any of %s", name, strings.Join(candidates, ", "))
	}
	return found, nil
}
