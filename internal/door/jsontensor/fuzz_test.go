package jsontensor

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/tensor"
)

// standardJSON returns nil unless every reader agrees on the text: there is no repeated key,
// and no string that is not Unicode.
func standardJSON(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if !jsontext.Value(text).IsValid() || decoder.Decode(&value) != nil {
		return nil
	}
	return value
}

// leniencies are the words that the scanner adds to JSON, and strings that the scanner may skip unchecked.
var leniencies = regexp.MustCompile(`(?s)"(\\.|[^"\\])*"|NaN|-?Inf(inity)?`)

func requireNearlyJSON(t *testing.T, text []byte) {
	require.True(t, json.Valid(leniencies.ReplaceAll(text, []byte(`""`))), "it took what is not JSON")
}

func isLimit(err error) bool { return err != nil && strings.Contains(err.Error(), "than the limit") }

// treeReader reads a request from the tree that encoding/json makes.
type treeReader struct{ wrong bool }

func member[T any](r *treeReader, object any, key string) T {
	members, isObject := object.(map[string]any)
	value, ok := members[key].(T)
	r.wrong = r.wrong || !isObject || !ok && members[key] != nil
	return value
}

func (r *treeReader) scalar(value any) any {
	switch v := value.(type) {
	case string, bool:
		return v
	case json.Number:
		if signed, err := v.Int64(); err == nil {
			return signed
		} else if unsigned, err := strconv.ParseUint(v.String(), 10, 64); err == nil {
			return unsigned
		} else if float, err := v.Float64(); err == nil && strings.ContainsAny(v.String(), ".eE") {
			return float
		}
	}
	r.wrong = true
	return nil
}

func (r *treeReader) params(object any) (p door.Params) {
	members := member[map[string]any](r, object, "parameters")
	if members != nil {
		p = door.Params{}
	}
	for key, value := range members {
		if value != nil {
			p[key] = r.scalar(value)
		}
	}
	return p
}

func (r *treeReader) leaves(value any) (leaves []any) {
	list, isList := value.([]any)
	if !isList {
		_, isObject := value.(map[string]any)
		r.wrong = r.wrong || isObject
		return []any{value}
	}
	for _, item := range list {
		leaves = append(leaves, r.leaves(item)...)
	}
	return leaves
}

// request leaves out the payloads, and returns the elements of each.
func (r *treeReader) request(tree any) (want door.Request, data [][]any) {
	want.ID, want.Params = member[string](r, tree, "id"), r.params(tree)
	for _, object := range member[[]any](r, tree, "inputs") {
		in := door.Input{DataTypeName: member[string](r, object, "datatype"), Params: r.params(object)}
		in.Name, in.Shape = member[string](r, object, "name"), tensor.Shape{}
		dims := member[[]any](r, object, "shape")
		for _, value := range dims {
			dim, ok := r.scalar(value).(int64)
			in.Shape, r.wrong = append(in.Shape, dim), r.wrong || !ok
		}
		want.Inputs, data, r.wrong = append(want.Inputs, in), append(data, nil), r.wrong || dims == nil
		if value := member[any](r, object, "data"); value != nil {
			data[len(data)-1] = r.leaves(value)
		}
	}
	for _, object := range member[[]any](r, tree, "outputs") {
		want.Outputs = append(want.Outputs, door.Output{Name: member[string](r, object, "name"), Params: r.params(object)})
	}
	return want, data
}

// On standard JSON, the request parser agrees with encoding/json.
func FuzzJSONRequest(f *testing.F) {
	f.Add([]byte(`{"id": "a\u00e9", "parameters": {"b": true, "i": -1, "u": 18446744073709551615, "f": 1e3, "s": "", "n": null},
		"inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 1], "data": [[1.5], ["2", null]], "other": {"a": [{}]}}],
		"outputs": [{"name": "y", "parameters": {"binary_data": false}}]}`))
	f.Add([]byte(`{"inputs": [{"shape": [], "data": [NaN, -Infinity, Inf]}]}`))
	f.Add([]byte(`{"inputs": [{"shape": [1.0]}], "id": 7}`))
	f.Add([]byte(`{"id": "a",} `))
	f.Fuzz(func(t *testing.T, text []byte) {
		var got door.Request
		err := ParseRequest(text, &got)
		if err == nil {
			requireNearlyJSON(t, text)
		} else {
			require.Equal(t, codes.InvalidArgument, fault.Code(err))
		}
		tree, reader := standardJSON(text), new(treeReader)
		if tree == nil || isLimit(err) {
			return
		}
		want, data := reader.request(tree)
		require.Equal(t, reader.wrong, err != nil, "%v", err)
		if err != nil {
			return
		}
		for i := range got.Inputs {
			if payload, ok := got.Inputs[i].Payload.(jsonData); ok {
				require.Equal(t, data[i], reader.leaves(standardJSON(payload.text)))
				require.Len(t, data[i], int(payload.count))
			} else {
				require.Nil(t, data[i])
			}
			got.Inputs[i].Payload = nil
		}
		require.Equal(t, want, got)
	})
}

func unmarshalled[T tensor.Element](flat []byte) ([]byte, error) {
	var elements []T
	err := json.Unmarshal(flat, &elements)
	return tensor.FromSlice("", elements).Data, err
}

var standardReaders = map[tensor.DataType]func(flat []byte) ([]byte, error){
	tensor.Bool: unmarshalled[bool], tensor.FP32: unmarshalled[float32], tensor.FP64: unmarshalled[float64],
	tensor.Int8: unmarshalled[int8], tensor.Int16: unmarshalled[int16], tensor.Int32: unmarshalled[int32], tensor.Int64: unmarshalled[int64],
	tensor.Uint8: unmarshalled[uint8], tensor.Uint16: unmarshalled[uint16], tensor.Uint32: unmarshalled[uint32], tensor.Uint64: unmarshalled[uint64],
	tensor.Bytes: func(flat []byte) ([]byte, error) {
		var elements []string
		if err := json.Unmarshal(flat, &elements); err != nil {
			return nil, err
		}
		t, err := tensor.FromStrings("", elements, int64(len(elements)))
		return t.Data, err
	},
}

func readJSONData(text []byte, dataType tensor.DataType) (tensor.Tensor, error) {
	s := &scanner{text: text}
	data, err := s.data()
	t := tensor.Tensor{DataType: dataType, Order: tensor.NativeOrder, Shape: tensor.Shape{data.count}}
	s.skipSpace()
	if err != nil {
		return t, err
	} else if s.at < len(text) {
		return t, s.expected("the end")
	}
	size, err := data.Measure(&t)
	if err != nil {
		return t, err
	}
	t.Data = bytes.Repeat([]byte{0xEE}, int(size))
	t = t.Clone() // to align the data
	return t, data.Fill(t, tensor.NativeOrder)
}

// Elements get the values that encoding/json gives them, and keep them through a reply.
func FuzzJSONData(f *testing.F) {
	for dataType := range uint8(tensor.BF16) {
		for _, text := range []string{`[[0, 1], [127, -0]]`, `[65504, 1e-8, -2.5]`, `[NaN, -Inf]`, `[true, false]`, `["a\n", "\ud83d\ude00"]`} {
			f.Add([]byte(text), dataType)
		}
	}
	f.Fuzz(func(t *testing.T, text []byte, code uint8) {
		dataType := tensor.DataType(code%uint8(tensor.BF16) + 1)
		got, err := readJSONData(text, dataType)
		if tree, read := standardJSON(text), standardReaders[dataType]; tree != nil && read != nil && !isLimit(err) {
			leaves := new(treeReader).leaves(tree)
			for i, leaf := range leaves {
				if leaf == json.Number("-0") && strings.HasPrefix(dataType.String(), "UINT") {
					leaves[i] = 0 // encoding/json refuses the sign
				}
			}
			flat, _ := json.Marshal(leaves)
			want, wantErr := read(flat)
			require.Equal(t, wantErr == nil && !slices.Contains(leaves, nil), err == nil, "%v, against %v", err, wantErr)
			require.True(t, err != nil || bytes.Equal(want, got.Data), "% x, against % x", got.Data, want)
		}
		if err != nil {
			return
		}
		requireNearlyJSON(t, text)
		require.NoError(t, got.Validate())
		written, err := appendData(nil, got, keepAll)
		require.NoError(t, err)
		again, err := readJSONData(written, dataType)
		require.NoError(t, err)
		require.Equal(t, got, again)
	})
}
