package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// namedFile is the value of one -i or -o. An output may have no path.
type namedFile struct{ name, path string }

func parseInputs(args []string) ([]namedFile, error) {
	var inputs []namedFile
	for _, arg := range args {
		name, path, _ := strings.Cut(arg, "=")
		if name == "" || path == "" {
			return nil, fmt.Errorf("-i %q is not NAME=FILE", arg)
		}
		inputs = append(inputs, namedFile{name, path})
	}
	return inputs, nil
}

func parseOutputs(args []string) ([]namedFile, error) {
	var outputs []namedFile
	for _, arg := range args {
		name, path, hasPath := strings.Cut(arg, "=")
		if name == "" || hasPath && path == "" {
			return nil, fmt.Errorf("-o %q is neither NAME nor NAME=FILE", arg)
		}
		outputs = append(outputs, namedFile{name, path})
	}
	return outputs, nil
}

func parseParams(args []string) (map[string]any, error) {
	params := map[string]any{}
	for _, arg := range args {
		key, text, ok := strings.Cut(arg, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("-p %q is not KEY=VALUE", arg)
		}
		if _, repeated := params[key]; repeated {
			return nil, fmt.Errorf("parameter %q is given twice", key)
		}
		value, err := parseParamValue(text)
		if err != nil {
			return nil, fmt.Errorf("parameter %q: %s is out of range; put it in double quotes to send a string", key, text)
		}
		params[key] = value
	}
	return params, nil
}

var (
	jsonInteger = regexp.MustCompile(`^-?(0|[1-9]\d*)$`)
	jsonNumber  = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$`)
)

// parseParamValue reads a JSON bool, number or string, and takes any other text
// as it is. It fails only for a number that 64 bits cannot hold.
func parseParamValue(text string) (any, error) {
	var unquoted string
	switch {
	case text == "true" || text == "false":
		return text == "true", nil
	case jsonInteger.MatchString(text):
		if value, err := strconv.ParseInt(text, 10, 64); err == nil {
			return value, nil
		}
		return strconv.ParseUint(text, 10, 64)
	case jsonNumber.MatchString(text):
		return strconv.ParseFloat(text, 64)
	case strings.HasPrefix(text, `"`) && json.Unmarshal([]byte(text), &unquoted) == nil:
		return unquoted, nil
	}
	return text, nil
}
