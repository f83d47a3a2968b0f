package door

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// Request parameters that are the door's, and do not reach the model.
const (
	byteOrderParam    = "tensorduct_byte_order"
	emptyFinalParam   = "triton_enable_empty_final_response"
	binaryOutputParam = "binary_data_output"
)

// ParseOrder reads "little" or "big".
func ParseOrder(text string) (tensor.ByteOrder, error) {
	order, ok := map[string]tensor.ByteOrder{"little": tensor.LittleEndian, "big": tensor.BigEndian}[text]
	if !ok {
		return 0, invalid(`byte order %.50q is neither "little" nor "big"`, text)
	}
	return order, nil
}

// validate is the one check of a request, whichever door it came through. It
// reserves no shared memory.
func (c *call) validate() error {
	if c.declared.Decoupled && !c.streaming {
		return fault.New(codes.Unimplemented, "model %q is decoupled: call it with gRPC's ModelStreamInfer", c.model.name)
	}
	if c.describe != nil {
		if err := c.describe(c.declared); err != nil {
			return err
		}
	}
	if err := c.validateParams(); err != nil {
		return err
	}
	var plan schema.Plan
	for i := range c.inputs {
		if err := c.validateInput(&c.inputs[i], &plan); err != nil {
			return err
		}
	}
	if err := c.declared.CheckInputs(&plan); err != nil {
		return err
	}
	for i := range c.outputs {
		o := &c.outputs[i]
		index, err := c.declared.Outputs.Pick(&plan.Outputs, o.name)
		if err != nil {
			return err
		} else if err := c.validateOutput(o, c.declared.Outputs.Specs[index].DataType); err != nil {
			return about(o.name, err)
		}
	}
	return c.validateBatch()
}

// about names the tensor that an error is about. One with no code is the client's fault.
func about(name string, err error) error {
	code := fault.Code(err)
	if code == codes.Internal {
		code = codes.InvalidArgument
	}
	return fault.New(code, "tensor %.255q: %w", name, err)
}

func (c *call) validateParams() error {
	for key := range c.params {
		if key == "headers" || strings.HasPrefix(key, "triton_") && key != emptyFinalParam {
			return invalid("parameter %.100q has a reserved name", key)
		}
	}
	_, priorityErr := c.params.count("priority")
	if _, unsigned := c.params["priority"].(uint64); unsigned {
		priorityErr = nil
	}
	_, timeoutErr := c.params.count("timeout")
	_, binaryErr := param[bool](c.params, binaryOutputParam)
	_, finalErr := param[bool](c.params, emptyFinalParam)
	order, err := param[string](c.params, byteOrderParam)
	if order != "" {
		if c.rawOrder, err = ParseOrder(order); err != nil {
			return invalid("parameter %q: %w", byteOrderParam, err)
		}
	}
	return cmp.Or(err, priorityErr, timeoutErr, binaryErr, finalErr)
}

func (c *call) validateInput(in *input, plan *schema.Plan) error {
	index, err := c.declared.Inputs.Pick(&plan.Inputs, in.Name)
	if err != nil {
		return err
	}
	if in.DataType, in.Order = tritonpb.ParseDataType(in.datatype), c.rawOrder; !in.DataType.Valid() {
		return about(in.Name, fmt.Errorf("%.50q is not a datatype; the model declares %s", in.datatype, c.declared.Inputs.Specs[index].DataType))
	}
	if _, err := in.Shape.Elements(); err != nil {
		return about(in.Name, err)
	} else if err := c.declared.Inputs.Specs[index].Check(in.DataType, in.Shape); err != nil {
		return fault.With(codes.InvalidArgument, err)
	}
	in.span, err = c.door.regions.hold(in.params)
	switch {
	case err != nil:
	case in.span.region != nil && in.payload != nil:
		err = errors.New("it has both data and a shared-memory region")
	case in.span.region != nil:
		in.sizeBytes = in.span.sizeBytes
	case in.payload == nil:
		err = errors.New("it has no data")
	default:
		in.sizeBytes, err = in.payload.measure(&in.Tensor)
	}
	if err != nil {
		return about(in.Name, err)
	}
	return fault.With(codes.InvalidArgument, in.ValidateLength(in.sizeBytes))
}

func (c *call) validateOutput(o *output, dataType tensor.DataType) (err error) {
	if o.span, err = c.door.regions.hold(o.params); err != nil {
		return err
	} else if o.classes, err = o.params.count("classification"); err != nil {
		return err
	}
	switch _, err := param[bool](o.params, "binary_data"); {
	case err != nil || o.classes <= 0:
		return err
	case o.span.region != nil:
		return errors.New("classification cannot go to shared memory")
	}
	return checkClassifiable(dataType)
}

// validateBatch counts the request's rows.
func (c *call) validateBatch() error {
	most := int64(c.declared.config.GetMaxBatchSize())
	if c.rows = 1; most == 0 {
		return nil
	}
	for i := range c.inputs {
		in := &c.inputs[i]
		if c.rows = in.Shape[0]; c.rows < 1 || c.rows > most {
			return about(in.Name, fmt.Errorf("its batch size is %d, but the model takes 1 to %d", c.rows, most))
		} else if first := &c.inputs[0]; c.rows != first.Shape[0] {
			return about(in.Name, fmt.Errorf("its batch size is %d, but that of %q is %d", c.rows, first.Name, first.Shape[0]))
		}
	}
	return nil
}
