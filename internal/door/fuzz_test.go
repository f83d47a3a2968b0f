package door

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// standardJSON returns nil unless every reader agrees on the text: it has no repeated key,
// and no string that is not Unicode.
func standardJSON(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); !jsontext.Value(text).IsValid() || decoder.Decode(&value) != nil {
		return nil
	}
	return value
}

// leniencies are the words that the scanner adds to JSON, and strings that it may skip unchecked.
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

func (r *treeReader) params(object any) (p params) {
	members := member[map[string]any](r, object, "parameters")
	if members != nil {
		p = params{}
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
	if _, isObject := value.(map[string]any); !isList {
		r.wrong = r.wrong || isObject
		return []any{value}
	}
	for _, item := range list {
		leaves = append(leaves, r.leaves(item)...)
	}
	return leaves
}

// request leaves out the payloads, and returns the elements of each.
func (r *treeReader) request(tree any) (want request, data [][]any) {
	want.id, want.params = member[string](r, tree, "id"), r.params(tree)
	for _, object := range member[[]any](r, tree, "inputs") {
		in := input{datatype: member[string](r, object, "datatype"), params: r.params(object)}
		in.Name, in.Shape = member[string](r, object, "name"), tensor.Shape{}
		dims := member[[]any](r, object, "shape")
		for _, value := range dims {
			dim, ok := r.scalar(value).(int64)
			in.Shape, r.wrong = append(in.Shape, dim), r.wrong || !ok
		}
		want.inputs, data, r.wrong = append(want.inputs, in), append(data, nil), r.wrong || dims == nil
		if value := member[any](r, object, "data"); value != nil {
			data[len(data)-1] = r.leaves(value)
		}
	}
	for _, object := range member[[]any](r, tree, "outputs") {
		want.outputs = append(want.outputs, output{name: member[string](r, object, "name"), params: r.params(object)})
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
		var got request
		err := parseRequest(text, &got)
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
		if require.Equal(t, reader.wrong, err != nil, "%v", err); err != nil {
			return
		}
		for i := range got.inputs {
			if payload, ok := got.inputs[i].payload.(jsonData); ok {
				require.Equal(t, data[i], reader.leaves(standardJSON(payload.text)))
				require.Len(t, data[i], int(payload.count))
			} else {
				require.Nil(t, data[i])
			}
			got.inputs[i].payload = nil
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
	if s.peek(); err != nil {
		return t, err
	} else if s.at < len(text) {
		return t, s.expected("the end")
	}
	size, err := data.measure(&t)
	if err != nil {
		return t, err
	}
	t.Data = bytes.Repeat([]byte{0xEE}, int(size))
	t = t.Clone() // to align it
	return t, data.fill(t, tensor.NativeOrder)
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

// A body that is accepted is its JSON and then its binary inputs, with no byte lost or left over,
// whether or not its length is stated.
func FuzzHTTPBody(f *testing.F) {
	const limit = 1024
	text := `{"inputs": [{"shape": [3], "parameters": {"binary_data_size": 3}}, {"shape": [1], "data": [1]},
		{"shape": [], "parameters": {"binary_data_size": 2}}]}`
	for _, binary := range []string{"abcd", "abcde", "abcdef"} {
		f.Add([]byte(text), []byte(binary), int8(0))
	}
	f.Add([]byte("\xef\xbb\xbf"+text), []byte("abcde"), int8(0))
	f.Add([]byte(text), []byte("abcde"), int8(-1))
	f.Fuzz(func(t *testing.T, text, binary []byte, skew int8) {
		body, jsonSize := slices.Concat(text, binary), len(text)+int(skew)
		read := func(contentLength int) (rest []byte, err error) {
			x := &exchange{door: &Door{Options: Options{MaxHTTPBytes: limit}}, Request: &http.Request{
				Header: http.Header{jsonLengthHeader: {fmt.Sprint(jsonSize)}}, ContentLength: int64(contentLength), Body: io.NopCloser(bytes.NewReader(body)),
			}}
			x.door.limits = newLimits(x.door.Options)
			x.pass = x.door.newPass(x.door.watch.Add(new(connections.Conn), func(error) {}), "")
			defer x.leave()
			var r request
			if err := x.readRequest(&r); err != nil {
				return nil, err
			} else if r.describe != nil {
				return body, nil // it has no JSON, and all of it is one input
			}
			for _, in := range r.inputs {
				if raw, ok := in.payload.(rawPayload); ok {
					require.LessOrEqual(t, raw.sizeBytes, int64(limit))
					into := tensor.Tensor{DataType: tensor.Uint8, Data: make([]byte, raw.sizeBytes)}
					if err := raw.fill(into, tensor.LittleEndian); err != nil {
						return nil, err
					}
					rest = append(rest, into.Data...)
				}
			}
			return rest, r.finish()
		}
		stated, statedErr := read(len(body))
		chunked, chunkedErr := read(-1)
		if require.Equal(t, statedErr == nil, chunkedErr == nil, "%v, against %v", statedErr, chunkedErr); statedErr == nil {
			require.LessOrEqual(t, len(body), limit)
			require.True(t, bytes.Equal(body[jsonSize:], stated) && bytes.Equal(stated, chunked))
		} else {
			require.Equal(t, codes.InvalidArgument, fault.Code(statedErr))
			require.Equal(t, codes.InvalidArgument, fault.Code(chunkedErr))
		}
	})
}

// The codec agrees with proto.Unmarshal, however the transport has split the message.
func FuzzGRPCCodec(f *testing.F) {
	seed, err := proto.Marshal(&pb.ModelInferRequest{
		ModelName: "m", Id: "r", Parameters: pb.Parameters(params{"p": int64(-1)}), RawInputContents: [][]byte{bytes.Repeat([]byte("raw"), 50), {}},
	})
	require.NoError(f, err)
	const twoInputs, unknown = "\x2a\x03\x0a\x01x\x2a\x0f\x2a\x06\x12\x02\x01\x7f\x10\x05\x2a\x05\x12\x03\x80\x01\x00", "\x38\x81\x00\x7d1234\x7912345678"
	for i, message := range []string{string(seed) + twoInputs, unknown + string(seed), string(seed[:len(seed)-9]), "\xba\x00\x81\x00x", "\x7b\x7c"} {
		f.Add([]byte(message), uint64(i))
	}
	f.Fuzz(func(t *testing.T, message []byte, splitting uint64) {
		var buffers mem.BufferSlice
		for rest, random := message, rand.New(rand.NewPCG(splitting, 0)); len(rest) > 0; {
			size := min(len(rest), random.IntN(1<<random.IntN(8)))
			buffers, rest = append(buffers, mem.SliceBuffer(rest[:size:size])), rest[size:]
		}
		got := received{data: buffers}
		got.peek(message[:len(message)/2])
		got.err = got.decode()
		defer got.free()
		var want pb.ModelInferRequest
		if wantErr := proto.Unmarshal(message, &want); wantErr != nil {
			require.Error(t, got.err, "against %v", wantErr)
			return
		} else if got.err != nil {
			require.Regexp(t, "wire type 3|more than 512", got.err.Error(), "only groups, which proto3 lacks, and long lists may be refused")
			return
		}
		got.message.RawInputContents = make([][]byte, len(got.raw))
		for i, raw := range slices.Backward(got.raw) {
			into := tensor.Tensor{DataType: tensor.Uint8, Data: make([]byte, raw.sizeBytes)}
			require.NoError(t, raw.fill(into, tensor.LittleEndian))
			got.message.RawInputContents[i] = into.Data
		}
		for i, input := range want.GetInputs() {
			sameContents(t, input.GetContents(), &got.contents[i])
			input.Contents = nil
		}
		got.message.ProtoReflect().SetUnknown(nil) // the codec writes their varints in the shortest form
		want.ProtoReflect().SetUnknown(nil)
		require.True(t, proto.Equal(&want, &got.message), "%v, against %v", &got.message, &want)
	})
}

// sameContents compares each field that is the only one in use with the library's reading of it.
func sameContents(t *testing.T, want *pb.InferTensorContents, got *contents) {
	words, _ := tensor.FromStrings("", want.GetBytesContents(), int64(len(want.GetBytesContents())))
	for field, expected := range []tensor.Tensor{
		vectorOf(want.GetBoolContents()), vectorOf(want.GetIntContents()), vectorOf(want.GetInt64Contents()), vectorOf(want.GetUintContents()),
		vectorOf(want.GetUint64Contents()), vectorOf(want.GetFp32Contents()), vectorOf(want.GetFp64Contents()), words,
	} {
		require.EqualValues(t, expected.Shape[0], got.counts[field])
		if size, err := got.measure(&expected); err == nil {
			filled := expected
			filled.Data = make([]byte, size)
			require.NoError(t, got.fill(filled, 0))
			require.True(t, bytes.Equal(expected.Data, filled.Data) || expected.DataType == tensor.FP32, "the library quiets a signalling NaN")
		}
	}
}

func vectorOf[T tensor.Element](values []T) tensor.Tensor {
	return tensor.FromSlice("", values, int64(len(values)))
}
