package httpdoor

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/jsontensor"
	"github.com/tensorduct/tensorduct/tensor"
)

const jsonLengthHeader = "Inference-Header-Content-Length"

func (x *exchange) infer() error {
	arrived := time.Now()
	r := &door.Request{Model: x.PathValue("model"), Version: x.PathValue("version"), Header: x.Header.Get}
	if err := x.door.CheckOpen(r.Model); err != nil {
		return err
	}
	x.admit(r.Model)
	defer x.leave()
	if err := x.pass.Enter(x.Context()); err != nil {
		return err
	}
	x.pass.Foresee(r.Model, r.Version)
	if err := x.readRequest(r); err != nil {
		return err
	}
	answer, err := door.Infer(x.Context(), x.door, r, arrived, func(r *door.Reply) (*door.Reply, error) { return r, jsontensor.CheckReply(r) })
	if answer != nil {
		defer answer.Release()
	}
	if err != nil {
		return retryable(err)
	}
	return x.sendReply(answer)
}

// binaryBody is the part of a body that follows the JSON.
type binaryBody struct{ io.Reader }

// attach lets a request spool the body's remaining bytes, and check their end.
func (b *binaryBody) attach(x *exchange, r *door.Request, size int64) {
	r.Finish = func() error { return expectEnd(b) }
	if size == 0 {
		return
	}
	r.Spool = func() error {
		data, err := x.gather(io.LimitReader(b.Reader, size+1), size)
		b.Reader = bytes.NewReader(data)
		return err
	}
}

// readRequest reads the JSON, and leaves the binary tensors for their payloads to read.
func (x *exchange) readRequest(r *door.Request) error {
	r.Pass = x.pass
	body, size, err := x.body()
	if err != nil {
		return err
	}
	jsonSize := int64(-1)
	if header := x.Header[jsonLengthHeader]; header != nil {
		jsonSize, err = strconv.ParseInt(header[0], 10, 64)
		if err != nil || jsonSize < 0 || size >= 0 && jsonSize > size {
			return door.Invalid("%s is %.50q, which is no length within the body", jsonLengthHeader, header[0])
		}
	}
	if jsonSize == 0 {
		return x.takeWholeBody(r, body, size)
	}
	text, err := x.readText(body, jsonSize, size)
	if err == nil {
		err = jsontensor.ParseRequest(text.decoded, r)
	}
	if err != nil {
		return err
	}
	rest := &binaryBody{body}
	left := x.door.MaxHTTPBytes - text.sizeBytes
	for i := range r.Inputs {
		in := &r.Inputs[i]
		length, err := in.Params.Count("binary_data_size")
		switch {
		case err != nil:
			return door.About(in.Name, err)
		case length < 0:
			continue
		case in.Payload != nil:
			return door.Invalid(`tensor %.255q has both "data" and binary_data_size`, in.Name)
		case length > left:
			return door.About(in.Name, x.errTooLarge())
		}
		in.Payload, left = door.RawPayload{Source: rest, SizeBytes: length}, left-length
	}
	if stated := x.door.MaxHTTPBytes - left; size >= 0 && stated != size {
		return door.Invalid("the body has %d bytes after its JSON, but the inputs' binary_data_size adds up to %d", size-text.sizeBytes, stated-text.sizeBytes)
	}
	rest.attach(x, r, x.door.MaxHTTPBytes-left-text.sizeBytes)
	return nil
}

// expectEnd also makes a decompressor check its sum.
func expectEnd(body io.Reader) error {
	switch n, err := io.ReadFull(body, make([]byte, 1)); {
	case n > 0:
		return door.Invalid("the body has bytes left over after its last input")
	case err != io.EOF:
		return door.Invalid("reading the body: %w", err)
	}
	return nil
}

// takeWholeBody is for a body that is the model's only input, with no JSON.
func (x *exchange) takeWholeBody(r *door.Request, whole io.Reader, size int64) error {
	body := &binaryBody{whole}
	if size >= 0 {
		body.attach(x, r, size)
	} else {
		data, err := x.gather(whole, size)
		if err != nil {
			return err
		}
		body.Reader, size = bytes.NewReader(data), int64(len(data))
	}
	r.Params = door.Params{door.BinaryOutputParam: true}
	r.Describe = func(d *door.Declaration) error {
		if len(d.Inputs.Specs) != 1 {
			return door.Invalid("a body with no JSON needs a model with one input, and %q has %d", d.Name, len(d.Inputs.Specs))
		}
		spec := d.Inputs.Specs[0]
		shape, elements := slices.Clone(door.ShapeOf(spec)), int64(1)
		if d.Config.GetMaxBatchSize() > 0 {
			shape[0] = 1
		}
		source := door.RawPayload{Source: body, SizeBytes: size}
		if spec.DataType == tensor.Bytes {
			length := binary.LittleEndian.AppendUint32(nil, uint32(size))
			source = door.RawPayload{Source: io.MultiReader(bytes.NewReader(length), body), SizeBytes: 4 + size}
		} else {
			elements = size / int64(spec.DataType.Size())
		}
		if free := slices.Index(shape, -1); free >= 0 {
			shape[free] = 1
			fixed, err := tensor.Shape(shape).Elements()
			if err != nil {
				return door.Invalid("a body with no JSON cannot give the shape %s of tensor %q", spec.Shape, spec.Name)
			}
			shape[free] = elements / max(fixed, 1)
		}
		r.Inputs = []door.Input{{Tensor: tensor.Tensor{Name: spec.Name, Shape: shape}, DataTypeName: spec.DataType.String(), Payload: source}}
		return nil
	}
	return nil
}
