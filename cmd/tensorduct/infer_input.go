package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/tensor"
)

// readInput reads an input's file. It checks the array against the model's
// declaration ahead of the stub, so that the error can name the file.
func readInput(input namedFile, specs []tensor.Spec) (tensor.Tensor, error) {
	file, err := os.Open(input.path)
	if err != nil {
		return tensor.Tensor{}, fmt.Errorf("input %q: %w", input.name, err)
	}
	defer file.Close()
	t, err := tensor.ReadNPY(file)
	if err != nil {
		return tensor.Tensor{}, fmt.Errorf("%s: %w", input.path, err)
	}
	t.Name = input.name
	// The call reports an unknown name.
	if i := slices.IndexFunc(specs, func(s tensor.Spec) bool { return s.Name == t.Name }); i >= 0 {
		if err := specs[i].Check(t.DataType, t.Shape); err != nil {
			return tensor.Tensor{}, fmt.Errorf("%s: %w%s", input.path, err, conversionHint(t.DataType, specs[i].DataType))
		}
	}
	return t, nil
}

// conversionHint says how NumPy turns one numeric datatype into another.
func conversionHint(from, to tensor.DataType) string {
	switch {
	case from == to || from == tensor.Bytes || to == tensor.Bytes:
		return ""
	case to == tensor.BF16:
		return "; save a.astype(ml_dtypes.bfloat16)"
	}
	return fmt.Sprintf("; save a.astype(%q)", strings.Replace(strings.ToLower(to.String()), "fp", "float", 1))
}
