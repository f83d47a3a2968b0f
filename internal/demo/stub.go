package demo

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/internal/plaingrpc"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// The sockets in the demo's directory.
const (
	daemonSocket = "daemon"
	grpcSocket   = "grpc"
)

// decodedParam is the response parameter that says whether the handler decoded the image.
const decodedParam = "decoded"

var (
	imageSpec  = tensor.Spec{Name: "image", DataType: tensor.Uint8, Shape: tensor.Shape{-1}}
	pixelsSpec = tensor.Spec{Name: "pixels", DataType: tensor.FP32, Shape: tensor.Shape{3, side, side}}

	preprocessModel = stub.Model{
		Name:   "preprocess",
		Inputs: []tensor.Spec{imageSpec},
		Outputs: []tensor.Spec{
			pixelsSpec,
			{Name: "size", DataType: tensor.Int64, Shape: tensor.Shape{2}}, // width and height
			{Name: "format", DataType: tensor.Bytes},
		},
	}
	// replayModel has the payloads of preprocessModel without its work.
	replayModel = stub.Model{Name: "replay", Inputs: []tensor.Spec{imageSpec}, Outputs: []tensor.Spec{pixelsSpec}}
)

// Stub is the child process of [Run]. It returns once the parent lets go of it,
// with no wait for a handler, since nobody is left to want the answer.
func Stub(ctx context.Context, dir string) error {
	ctx = child.Lifetime(ctx)
	socket := stub.WithSocket(filepath.Join(dir, daemonSocket))
	var m models
	ended := make(chan error, 3)
	go func() { ended <- stub.Serve(ctx, preprocessModel, m.preprocess, socket) }()
	go func() { ended <- stub.Serve(ctx, replayModel, m.replay, socket) }()
	go func() { ended <- plaingrpc.Serve(ctx, filepath.Join(dir, grpcSocket), m.replayPlain) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return nil
	}
}

// models holds the handlers, and the last result of preprocess for the others to replay.
type models struct{ last atomic.Pointer[result] }

type result struct {
	file   []byte
	pixels tensor.Tensor
}

func (m *models) preprocess(call stub.Call) error {
	file, err := stub.Input[uint8](call, "image")
	if err != nil {
		return err
	}
	h, err := readHeader(file)
	if err != nil {
		return err
	}
	decoded := false
	if call.Wants("pixels") {
		pixels, err := stub.Alloc[float32](call, "pixels", pixelsSpec.Shape...)
		if err != nil {
			return err
		}
		if err := preprocess(pixels, file); err != nil {
			return err
		}
		decoded = true
		m.last.Store(&result{slices.Clone(file), tensor.FromSlice("", slices.Clone(pixels), pixelsSpec.Shape...)})
	}
	format, err := tensor.FromStrings("", []string{h.format})
	if err != nil {
		return err
	}
	// These cost too little to ask about. The library drops them if they are not wanted.
	return errors.Join(
		call.SetOutput("size", tensor.FromSlice("", []int64{h.width, h.height}, 2)),
		call.SetOutput("format", format),
		call.SetParam(decodedParam, decoded))
}

// recall reads all of file, and returns the tensor that was made from it.
func (m *models) recall(file []byte) (tensor.Tensor, error) {
	if last := m.last.Load(); last != nil && bytes.Equal(file, last.file) {
		return last.pixels, nil
	}
	return tensor.Tensor{}, errors.New("this is not the image that was last preprocessed")
}

func (m *models) replay(call stub.Call) error {
	file, err := stub.Input[uint8](call, "image")
	if err != nil {
		return err
	}
	pixels, err := m.recall(file)
	if err != nil {
		return err
	}
	return call.SetOutput("pixels", pixels)
}

func (m *models) replayPlain(file []byte) ([]byte, error) {
	if len(file) == 0 {
		return nil, nil // a caller that is only connecting
	}
	pixels, err := m.recall(file)
	return pixels.Data, err
}
