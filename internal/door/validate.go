package door

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door/regions"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// validate is the one check of a request, whichever protocol brought the request.
// Validation reserves no shared memory.
func (c *Call) validate() error {
	if c.declared.Decoupled && c.Delivery == Unary {
		return fault.New(codes.Unimplemented, "model %q is decoupled: call it with gRPC's ModelStreamInfer, or HTTP's generate_stream", c.model.name)
	}
	if c.Describe != nil {
		if err := c.Describe(c.declared); err != nil {
			return err
		}
	}
	if err := c.validateParams(); err != nil {
		return err
	}
	var plan schema.Plan
	for i := range c.Inputs {
		if err := c.validateInput(&c.Inputs[i], &plan); err != nil {
			return err
		}
	}
	if err := c.declared.CheckInputs(&plan); err != nil {
		return err
	}
	for i := range c.Outputs {
		o := &c.Outputs[i]
		index, err := c.declared.Outputs.Pick(&plan.Outputs, o.Name)
		if err != nil {
			return err
		}
		if err := c.validateOutput(o, c.declared.Outputs.Specs[index].DataType); err != nil {
			return About(o.Name, err)
		}
	}
	return c.validateBatch()
}

func (c *Call) validateParams() error {
	for key := range c.Params {
		if key == "headers" || strings.HasPrefix(key, "triton_") && key != EmptyFinalParam {
			return Invalid("parameter %.100q has a reserved name", key)
		}
	}
	_, priorityErr := c.Params.Count("priority")
	if _, unsigned := c.Params["priority"].(uint64); unsigned {
		priorityErr = nil
	}
	_, timeoutErr := c.Params.Count("timeout")
	_, binaryErr := param[bool](c.Params, BinaryOutputParam)
	_, finalErr := param[bool](c.Params, EmptyFinalParam)
	order, err := param[string](c.Params, byteOrderParam)
	if order != "" {
		c.rawOrder, err = ParseOrder(order)
		if err != nil {
			return Invalid("parameter %q: %w", byteOrderParam, err)
		}
	}
	return cmp.Or(err, priorityErr, timeoutErr, binaryErr, finalErr)
}

func (c *Call) validateInput(in *Input, plan *schema.Plan) error {
	index, err := c.declared.Inputs.Pick(&plan.Inputs, in.Name)
	if err != nil {
		return err
	}
	in.DataType, in.Order = tritonpb.ParseDataType(in.DataTypeName), c.rawOrder
	if !in.DataType.Valid() {
		return About(in.Name, fmt.Errorf("%.50q is not a datatype; the model declares %s", in.DataTypeName, c.declared.Inputs.Specs[index].DataType))
	}
	if _, err := in.Shape.Elements(); err != nil {
		return About(in.Name, err)
	}
	if err := c.declared.Inputs.Specs[index].Check(in.DataType, in.Shape); err != nil {
		return fault.With(codes.InvalidArgument, err)
	}
	in.span, err = c.holdSpan(in.Params)
	switch {
	case err != nil:
	case in.span.Held() && in.Payload != nil:
		err = errors.New("it has both data and a shared-memory region")
	case in.span.Held():
		in.sizeBytes = in.span.SizeBytes()
	case in.Payload == nil:
		err = errors.New("it has no data")
	default:
		in.sizeBytes, err = in.Payload.Measure(&in.Tensor)
	}
	if err != nil {
		return About(in.Name, err)
	}
	return fault.With(codes.InvalidArgument, in.ValidateLength(in.sizeBytes))
}

func (c *Call) validateOutput(o *Output, dataType tensor.DataType) (err error) {
	o.span, err = c.holdSpan(o.Params)
	if err != nil {
		return err
	}
	o.classes, err = o.Params.Count("classification")
	if err != nil {
		return err
	}
	if _, err := param[bool](o.Params, "binary_data"); err != nil {
		return err
	}
	switch {
	case o.classes <= 0:
		return nil
	case o.span.Held():
		return errors.New("classification cannot go to shared memory")
	}
	return checkClassifiable(dataType)
}

// holdSpan returns the range of a region that a tensor's parameters name, to be released.
// The span is zero if the parameters name no region.
func (c *Call) holdSpan(p Params) (regions.Span, error) {
	if len(p) == 0 {
		return regions.Span{}, nil
	}
	name, nameErr := param[string](p, "shared_memory_region")
	size, sizeErr := p.Count("shared_memory_byte_size")
	offset, offsetErr := p.Count("shared_memory_offset")
	switch err := cmp.Or(nameErr, sizeErr, offsetErr); {
	case err != nil:
		return regions.Span{}, err
	case name == "" && size < 0 && offset < 0:
		return regions.Span{}, nil
	case name == "" || size < 0:
		return regions.Span{}, Invalid("it needs both shared_memory_region and shared_memory_byte_size")
	}
	return c.door.Regions.Hold(name, max(offset, 0), size)
}

// validateBatch holds every input to one batch size that the model takes.
func (c *Call) validateBatch() error {
	most := int64(c.declared.Config.GetMaxBatchSize())
	if most == 0 {
		return nil
	}
	for i := range c.Inputs {
		in, first := &c.Inputs[i], &c.Inputs[0]
		rows := in.Shape[0]
		if rows < 1 || rows > most {
			return About(in.Name, fmt.Errorf("its batch size is %d, but the model takes 1 to %d", rows, most))
		}
		if rows != first.Shape[0] {
			return About(in.Name, fmt.Errorf("its batch size is %d, but that of %q is %d", rows, first.Name, first.Shape[0]))
		}
	}
	return nil
}
