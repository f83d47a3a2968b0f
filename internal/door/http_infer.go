package door

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/tensor"
)

const jsonLengthHeader = "Inference-Header-Content-Length"

func (d *Door) httpInfer(x *exchange) error {
	arrived := time.Now()
	r := &request{model: x.PathValue("model"), version: x.PathValue("version")}
	if err := d.checkCrowding(r.model); err != nil {
		return err
	}
	x.admit(r.model)
	defer x.leave()
	if err := x.pass.enter(x.Context()); err != nil {
		return err
	}
	if err := x.readRequest(r); err != nil {
		return err
	}
	answer, err := infer(x.Context(), d, r, arrived, func(r *reply) (*reply, error) { return r, r.checkJSON() })
	if answer != nil {
		defer answer.release()
	}
	if isOverload(err) {
		return fault.With(codes.Unavailable, err)
	} else if err != nil {
		return err
	}
	return x.sendReply(answer)
}

// binaryBody is the part of a body that follows the JSON.
type binaryBody struct{ io.Reader }

// attach lets a request spool the body's remaining bytes, and check their end.
func (b *binaryBody) attach(x *exchange, r *request, size int64) {
	r.finish = func() error { return expectEnd(b) }
	if size == 0 {
		return
	}
	r.spool = func() error {
		data, err := x.gather(io.LimitReader(b.Reader, size+1), size)
		b.Reader = bytes.NewReader(data)
		return err
	}
}

// readRequest reads the JSON, and leaves the binary tensors for their payloads to read.
func (x *exchange) readRequest(r *request) error {
	r.pass = x.pass
	body, size, err := x.body()
	if err != nil {
		return err
	}
	jsonSize := int64(-1)
	if header := x.Header[jsonLengthHeader]; header != nil {
		if jsonSize, err = strconv.ParseInt(header[0], 10, 64); err != nil || jsonSize < 0 || size >= 0 && jsonSize > size {
			return invalid("%s is %.50q, which is no length within the body", jsonLengthHeader, header[0])
		}
	}
	if jsonSize == 0 {
		return x.takeWholeBody(r, body, size)
	}
	text, err := x.readText(body, jsonSize, size)
	if err == nil {
		err = parseRequest(text.decoded, r)
	}
	if err != nil {
		return err
	}
	rest := &binaryBody{body}
	left := x.door.MaxHTTPBytes - text.sizeBytes
	for i := range r.inputs {
		in := &r.inputs[i]
		length, err := in.params.count("binary_data_size")
		switch {
		case err != nil:
			return about(in.Name, err)
		case length < 0:
			continue
		case in.payload != nil:
			return invalid(`tensor %.255q has both "data" and binary_data_size`, in.Name)
		case length > left:
			return about(in.Name, x.door.errTooLarge())
		}
		in.payload, left = rawPayload{rest, length}, left-length
	}
	if stated := x.door.MaxHTTPBytes - left; size >= 0 && stated != size {
		return invalid("the body has %d bytes after its JSON, but the inputs' binary_data_size adds up to %d", size-text.sizeBytes, stated-text.sizeBytes)
	}
	rest.attach(x, r, x.door.MaxHTTPBytes-left-text.sizeBytes)
	return nil
}

// expectEnd also makes a decompressor check its sum, and net/http watch for the client leaving.
func expectEnd(body io.Reader) error {
	switch n, err := io.ReadFull(body, make([]byte, 1)); {
	case n > 0:
		return invalid("the body has bytes left over after its last input")
	case err != io.EOF:
		return invalid("reading the body: %w", err)
	}
	return nil
}

// takeWholeBody is for a body that is the model's only input, with no JSON.
func (x *exchange) takeWholeBody(r *request, whole io.Reader, size int64) error {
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
	r.params = params{binaryOutputParam: true}
	r.describe = func(d *declaration) error {
		if len(d.Inputs.Specs) != 1 {
			return invalid("a body with no JSON needs a model with one input, and %q has %d", d.Name, len(d.Inputs.Specs))
		}
		spec := d.Inputs.Specs[0]
		shape, elements := slices.Clone(shapeOf(spec)), int64(1)
		if d.config.GetMaxBatchSize() > 0 {
			shape[0] = 1
		}
		source := rawPayload{body, size}
		if spec.DataType == tensor.Bytes {
			source = rawPayload{io.MultiReader(bytes.NewReader(binary.LittleEndian.AppendUint32(nil, uint32(size))), body), 4 + size}
		} else {
			elements = size / int64(spec.DataType.Size())
		}
		if free := slices.Index(shape, -1); free >= 0 {
			shape[free] = 1
			fixed, err := tensor.Shape(shape).Elements()
			if err != nil {
				return invalid("a body with no JSON cannot give the shape %s of tensor %q", spec.Shape, spec.Name)
			}
			shape[free] = elements / max(fixed, 1)
		}
		r.inputs = []input{{Tensor: tensor.Tensor{Name: spec.Name, Shape: shape}, datatype: spec.DataType.String(), payload: source}}
		return nil
	}
	return nil
}
