package frontdoor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tensorduct/tensorduct/tensor"
)

const jsonLengthHeader = "Inference-Header-Content-Length"

func (d *Door) httpInfer(x *exchange) error {
	arrived := time.Now()
	if err := d.enter(); err != nil {
		return err
	}
	defer d.leave()
	r := &request{model: x.PathValue("model"), version: x.PathValue("version")}
	if err := x.readRequest(r); err != nil {
		return err
	}
	var answer *reply
	parts, err := infer(x.Context(), d, r, arrived, func(r *reply) ([][]byte, error) {
		answer = r
		return r.httpBody()
	})
	if answer != nil {
		defer answer.release()
	}
	if err != nil {
		return err
	}
	contentType := "application/json"
	if len(parts) > 1 {
		contentType = "application/octet-stream"
		x.writer.Header()[jsonLengthHeader] = []string{strconv.Itoa(len(parts[0]))}
	}
	x.send(http.StatusOK, contentType, x.acceptedEncoding(), parts...)
	return nil
}

// readRequest reads the JSON, and leaves the binary tensors for their payloads to read.
func (x *exchange) readRequest(r *request) error {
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
		return r.takeWholeBody(body, size)
	}
	text, err := readText(body, jsonSize, size)
	if err == nil {
		err = parseRequest(text.decoded, r)
	}
	if err != nil {
		return err
	}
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
		in.payload, left = rawPayload{body, length}, left-length
	}
	if stated := x.door.MaxHTTPBytes - left; size >= 0 && stated != size {
		return invalid("the body has %d bytes after its JSON, but the inputs' binary_data_size adds up to %d", size-text.sizeBytes, stated-text.sizeBytes)
	}
	r.finish = func() error { return expectEnd(body) }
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
func (r *request) takeWholeBody(body io.Reader, size int64) error {
	if size < 0 {
		data, err := io.ReadAll(body)
		if err != nil {
			return invalid("reading the body: %w", err)
		}
		body, size = bytes.NewReader(data), int64(len(data))
	}
	r.params, r.finish = params{binaryOutputParam: true}, func() error { return expectEnd(body) }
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

// httpBody returns the JSON, and then each binary tensor where it lies.
func (r *reply) httpBody() (parts [][]byte, err error) {
	parts = make([][]byte, 1, 1+len(r.tensors))
	out := appendString(append(make([]byte, 0, 512), `{"model_name":`...), r.model)
	out = appendString(append(out, `,"model_version":`...), r.version)
	if r.id != "" {
		out = appendString(append(out, `,"id":`...), r.id)
	}
	if p := r.response.Params(); len(p) > 0 {
		out = appendParams(append(out, `,"parameters":`...), p)
	}
	out = append(out, `,"outputs":[`...)
	for i := range r.tensors {
		t := &r.tensors[i]
		out = appendString(append(out, `{"name":`...), t.Name)
		out = appendString(append(out, `,"datatype":`...), t.DataType.String())
		out = append(append(out, `,"shape":`...), t.Shape.String()...)
		switch {
		case t.inRegion:
		case t.binary:
			out = append(strconv.AppendInt(append(out, `,"parameters":{"binary_data_size":`...), int64(len(t.Data)), 10), '}')
			parts = append(parts, r.raw(t))
		default:
			if out, err = appendData(append(out, `,"data":`...), t.Tensor); err != nil {
				return nil, about(t.Name, err)
			}
		}
		out = append(out, "},"...)
	}
	parts[0] = append(closeList(out, ']'), '}')
	return parts, nil
}

// appendString replaces what is not UTF-8.
func appendString(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text)
	return out
}

func appendParams(out []byte, p params) []byte {
	out = append(out, '{')
	for _, key := range slices.Sorted(maps.Keys(p)) {
		out = append(appendString(out, key), ':')
		switch value := p[key].(type) {
		case string:
			out = appendString(out, value)
		case float64:
			out = appendFloat(out, value)
		default:
			out = fmt.Append(out, value)
		}
		out = append(out, ',')
	}
	return closeList(out, '}')
}
