package grpcdoor

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/door"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// The codec agrees with proto.Unmarshal, however the transport has split the message.
func FuzzGRPCCodec(f *testing.F) {
	seed, err := proto.Marshal(&pb.ModelInferRequest{
		ModelName: "m", Id: "r", Parameters: pb.Parameters(door.Params{"p": int64(-1)}), RawInputContents: [][]byte{bytes.Repeat([]byte("raw"), 50), {}},
	})
	require.NoError(f, err)
	const twoInputs, unknown = "\x2a\x03\x0a\x01x\x2a\x0f\x2a\x06\x12\x02\x01\x7f\x10\x05\x2a\x05\x12\x03\x80\x01\x00", "\x38\x81\x00\x7d1234\x7912345678"
	for i, message := range []string{string(seed) + twoInputs, unknown + string(seed), string(seed[:len(seed)-9]), "\xba\x00\x81\x00x", "\x7b\x7c"} {
		f.Add([]byte(message), uint64(i))
	}
	f.Fuzz(func(t *testing.T, message []byte, splitting uint64) {
		var buffers [][]byte
		for rest, random := message, rand.New(rand.NewPCG(splitting, 0)); len(rest) > 0; {
			size := min(len(rest), random.IntN(1<<random.IntN(8)))
			buffers, rest = append(buffers, rest[:size:size]), rest[size:]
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
			into := tensor.Tensor{DataType: tensor.Uint8, Data: make([]byte, raw.SizeBytes)}
			require.NoError(t, raw.Fill(into, tensor.LittleEndian))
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

// sameContents compares a field with the library's reading, if no other field is in use.
func sameContents(t *testing.T, want *pb.InferTensorContents, got *contents) {
	words, _ := tensor.FromStrings("", want.GetBytesContents(), int64(len(want.GetBytesContents())))
	for field, expected := range []tensor.Tensor{
		vectorOf(want.GetBoolContents()), vectorOf(want.GetIntContents()), vectorOf(want.GetInt64Contents()), vectorOf(want.GetUintContents()),
		vectorOf(want.GetUint64Contents()), vectorOf(want.GetFp32Contents()), vectorOf(want.GetFp64Contents()), words,
	} {
		require.EqualValues(t, expected.Shape[0], got.counts[field])
		if size, err := got.Measure(&expected); err == nil {
			filled := expected
			filled.Data = make([]byte, size)
			require.NoError(t, got.Fill(filled, 0))
			require.True(t, bytes.Equal(expected.Data, filled.Data) || expected.DataType == tensor.FP32, "the library quiets a signalling NaN")
		}
	}
}

func vectorOf[T tensor.Element](values []T) tensor.Tensor {
	return tensor.FromSlice("", values, int64(len(values)))
}
