package httpdoor

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/tensor"
)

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
	d, err := door.New(testkit.Socket(f), nil, door.Options{MaxHTTPBytes: limit}) // reading a body needs no model
	require.NoError(f, err)
	defer d.Close()
	f.Fuzz(func(t *testing.T, text, binary []byte, skew int8) {
		body, jsonSize := slices.Concat(text, binary), len(text)+int(skew)
		read := func(contentLength int) (rest []byte, err error) {
			x := &exchange{door: d, Request: &http.Request{
				Header: http.Header{jsonLengthHeader: {fmt.Sprint(jsonSize)}}, ContentLength: int64(contentLength), Body: io.NopCloser(bytes.NewReader(body)),
			}}
			x.pass = x.door.NewPass(d.Watch(new(connections.Conn), func(error) {}), "")
			defer x.leave()
			var r door.Request
			if err := x.readRequest(&r); err != nil {
				return nil, err
			} else if r.Describe != nil {
				return body, nil // the body has no JSON, and all of the body is one input
			}
			for _, in := range r.Inputs {
				if raw, ok := in.Payload.(door.RawPayload); ok {
					require.LessOrEqual(t, raw.SizeBytes, int64(limit))
					into := tensor.Tensor{DataType: tensor.Uint8, Data: make([]byte, raw.SizeBytes)}
					if err := raw.Fill(into, tensor.LittleEndian); err != nil {
						return nil, err
					}
					rest = append(rest, into.Data...)
				}
			}
			return rest, r.Finish()
		}
		stated, statedErr := read(len(body))
		chunked, chunkedErr := read(-1)
		require.Equal(t, statedErr == nil, chunkedErr == nil, "%v, against %v", statedErr, chunkedErr)
		if statedErr == nil {
			require.LessOrEqual(t, len(body), limit)
			require.True(t, bytes.Equal(body[jsonSize:], stated) && bytes.Equal(stated, chunked))
		} else {
			require.Equal(t, codes.InvalidArgument, fault.Code(statedErr))
			require.Equal(t, codes.InvalidArgument, fault.Code(chunkedErr))
		}
	})
}
