package bench

import (
	"context"
	"encoding/binary"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// Each of the wide model's outputs answers the input at the same index.
var (
	wideInputs    = [...]string{"in0", "in1", "in2", "in3", "in4", "in5", "in6", "in7"}
	wideOutputs   = [...]string{"out0", "out1", "out2", "out3", "out4", "out5", "out6", "out7"}
	wideRequested = [...]int{2, 7}
)

func (r Row) isWide() bool { return r.Case == "wide" && r.Transport == "tensorduct" }

// callWide sends every input, each of the row's size, and requests two outputs.
func (e *echo) callWide() error {
	request := e.model.NewRequest()
	var wants [len(wideInputs)]uint64
	for i, name := range wideInputs {
		input, err := backend.Alloc[byte](e.ctx, request, name, e.size)
		if err != nil {
			request.Release()
			return err
		}
		wants[i] = e.work.request(input)
	}
	for _, i := range wideRequested {
		request.Want(wideOutputs[i])
	}
	response, err := request.Call(e.ctx)
	if err != nil {
		return err
	}
	defer response.Release()
	for _, i := range wideRequested {
		if output, err := backend.Output[byte](response, wideOutputs[i]); err != nil {
			return err
		} else if err := check(output, wants[i]); err != nil {
			return err
		}
	}
	return nil
}

func serveWide(ctx context.Context, socket, name string) error {
	model := stub.Model{Name: name}
	for i, input := range wideInputs {
		model.Inputs = append(model.Inputs, tensor.Spec{Name: input, DataType: tensor.Uint8, Shape: tensor.Shape{-1}})
		model.Outputs = append(model.Outputs, tensor.Spec{Name: wideOutputs[i], DataType: tensor.Uint8, Shape: tensor.Shape{-1}})
	}
	return stub.Serve(ctx, model, answerWide, stub.WithSocket(socket))
}

// answerWide checks every input, and makes the outputs that were requested.
func answerWide(call stub.Call) error {
	for i, name := range wideInputs {
		input, err := stub.Input[byte](call, name)
		if err != nil {
			return err
		}
		stamp := binary.LittleEndian.Uint64(input)
		if err := check(input, stamp); err != nil {
			return err
		} else if call.Wants(wideOutputs[i]) {
			output, err := stub.Alloc[byte](call, wideOutputs[i], int64(len(input)))
			if err != nil {
				return err
			}
			write(output, stamp+1)
		}
	}
	return nil
}
