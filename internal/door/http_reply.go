package door

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// checkJSON finds what JSON cannot hold, before any of the answer is sent.
func (r *reply) checkJSON() error {
	for i := range r.tensors {
		if t := &r.tensors[i]; !t.inRegion && !t.binary {
			if err := checkText(t.Tensor); err != nil {
				return about(t.Name, err)
			}
		}
	}
	return nil
}

// sendReply sends the JSON, and then each binary tensor from where it lies.
func (x *exchange) sendReply(r *reply) error {
	var binary [][]byte
	dataBytes := 0 // that go into the JSON
	for i := range r.tensors {
		if t := &r.tensors[i]; t.binary {
			binary = append(binary, r.raw(t))
		} else {
			dataBytes += len(t.Data)
		}
	}
	contentType, encoding := "application/json", x.acceptedEncoding()
	if len(binary) > 0 {
		contentType = "application/octet-stream"
	}
	stateLength := func(jsonBytes int) {
		if len(binary) > 0 {
			x.writer.Header()[jsonLengthHeader] = []string{strconv.Itoa(jsonBytes)}
		}
	}
	if dataBytes <= smallBytes && encoding == "" {
		text, err := r.appendJSON(make([]byte, 0, 512), keepAll)
		if err != nil {
			return err
		}
		stateLength(len(text))
		x.send(http.StatusOK, contentType, append([][]byte{text}, binary...)...)
		return nil
	}
	if len(binary) > 0 {
		var length byteCounter
		if err := r.writeJSON(&length); err != nil {
			return err
		}
		stateLength(int(length))
	}
	if err := x.sendEncoded(r, contentType, encoding, binary); err != nil {
		panic(http.ErrAbortHandler) // closes the connection, so that part of an answer cannot pass for all of it
	}
	return nil
}

// sendEncoded is for an answer whose length is known only once it is made.
func (x *exchange) sendEncoded(r *reply, contentType, encoding string, binary [][]byte) error {
	body := &replyBody{exchange: x, contentType: contentType, gathered: x.pass.newBuffer()}
	var to io.WriteCloser = body
	if encoding != "" {
		x.writer.Header()["Content-Encoding"] = []string{encoding}
		to, _ = compressions[encoding].Compress(body)
	}
	err := r.writeJSON(to)
	for _, part := range binary {
		if err == nil {
			_, err = to.Write(part)
		}
	}
	if err == nil && encoding != "" {
		err = to.Close()
	}
	if err != nil {
		return err
	}
	r.release()
	return body.Close()
}

// replyBody gathers an answer, to send it with its length. If ordinary memory is
// short it sends the answer in chunks instead, since a reply must not wait for memory.
type replyBody struct {
	*exchange
	contentType string
	gathered    *buffer // nil once chunks are being sent
}

func (b *replyBody) Write(data []byte) (int, error) {
	if b.gathered == nil {
		return len(data), b.write(data)
	}
	admitted := len(b.gathered.data)+len(data) <= smallBytes || b.pass.ordinary.TryUse(int64(len(data)))
	if admitted && b.gathered.grow(len(data)) == nil {
		b.gathered.data = append(b.gathered.data, data...)
		return len(data), nil
	}
	b.begin(http.StatusOK, b.contentType)
	err := b.write(b.gathered.data, data)
	b.gathered = nil
	b.pass.dropBuffers()
	return len(data), err
}

func (b *replyBody) Close() error {
	if b.gathered != nil {
		b.send(http.StatusOK, b.contentType, b.gathered.data)
	}
	return nil
}

type byteCounter int

func (c *byteCounter) Write(data []byte) (int, error) {
	*c += byteCounter(len(data))
	return len(data), nil
}

// writeJSON holds only a little of the text at a time.
func (r *reply) writeJSON(to io.Writer) error {
	rest, err := r.appendJSON(nil, func(text []byte) ([]byte, error) {
		_, err := to.Write(text)
		return text[:0], err
	})
	if err == nil {
		_, err = to.Write(rest)
	}
	return err
}

func (r *reply) appendJSON(out []byte, drain drainFunc) (_ []byte, err error) {
	out = appendString(append(out, `{"model_name":`...), r.model)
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
		default:
			if out, err = appendData(append(out, `,"data":`...), t.Tensor, drain); err != nil {
				return nil, about(t.Name, err)
			}
		}
		out = append(out, "},"...)
	}
	return append(closeList(out, ']'), '}'), nil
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
