package main

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/tensor"
)

// describe gives the same text as peer.py does for the same values.
func describe(tensors []tensor.Tensor, params map[string]any) (string, error) {
	var parts []string
	for _, t := range tensors {
		data := t.Data
		if t.DataType == tensor.Bytes {
			elements, err := tensor.Strings[string](t)
			if err != nil {
				return "", err
			}
			data = []byte(strings.Join(elements, "|"))
		}
		parts = append(parts, fmt.Sprintf("%s:%s%s:%x", t.Name, t.DataType, t.Shape, crc32.ChecksumIEEE(data)))
	}
	for key, value := range params {
		switch v := value.(type) {
		case string:
			value = fmt.Sprintf("s%x", v)
		case float64:
			value = fmt.Sprintf("f%x", math.Float64bits(v))
		}
		parts = append(parts, fmt.Sprintf("%x=%v", key, value))
	}
	slices.Sort(parts)
	return strings.Join(parts, " "), nil
}
