package jsontensor

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tensorduct/tensorduct/internal/door"
)

// CheckReply finds what JSON cannot hold, before any of the answer is sent.
func CheckReply(r *door.Reply) error {
	for i := range r.Tensors {
		if t := &r.Tensors[i]; t.Form == door.AsJSON {
			if err := checkText(t.Tensor); err != nil {
				return door.About(t.Name, err)
			}
		}
	}
	return nil
}

// AppendReply appends the JSON of a reply that has passed [CheckReply].
func AppendReply(out []byte, r *door.Reply) ([]byte, error) { return appendReply(out, r, keepAll) }

// WriteReply is [AppendReply] for a large reply, and holds only a little of the text at a time.
func WriteReply(to io.Writer, r *door.Reply) error {
	rest, err := appendReply(nil, r, drainTo(to))
	if err == nil {
		_, err = to.Write(rest)
	}
	return err
}

func appendReply(out []byte, r *door.Reply, drain drainFunc) (_ []byte, err error) {
	out = AppendString(append(out, `{"model_name":`...), r.Model)
	out = AppendString(append(out, `,"model_version":`...), r.Version)
	if r.ID != "" {
		out = AppendString(append(out, `,"id":`...), r.ID)
	}
	if p := r.Response.Params(); len(p) > 0 {
		out = appendParams(append(out, `,"parameters":`...), p)
	}
	out = append(out, `,"outputs":[`...)
	for i := range r.Tensors {
		t := &r.Tensors[i]
		out = AppendString(append(out, `{"name":`...), t.Name)
		out = AppendString(append(out, `,"datatype":`...), t.DataType.String())
		out = append(append(out, `,"shape":`...), t.Shape.String()...)
		switch t.Form {
		case door.InRegion:
		case door.AsBinary:
			out = append(strconv.AppendInt(append(out, `,"parameters":{"binary_data_size":`...), int64(len(t.Data)), 10), '}')
		case door.AsJSON:
			out, err = appendData(append(out, `,"data":`...), t.Tensor, drain)
			if err != nil {
				return nil, door.About(t.Name, err)
			}
		}
		out = append(out, "},"...)
	}
	return append(closeList(out, ']'), '}'), nil
}

// AppendString appends text as a JSON string, and replaces what is not UTF-8.
func AppendString(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text)
	return out
}

func appendParams(out []byte, p door.Params) []byte {
	out = append(out, '{')
	for _, key := range slices.Sorted(maps.Keys(p)) {
		out = append(appendParam(append(AppendString(out, key), ':'), p[key]), ',')
	}
	return closeList(out, '}')
}

func appendParam(out []byte, param any) []byte {
	switch value := param.(type) {
	case string:
		return AppendString(out, value)
	case float64:
		return appendFloat(out, value)
	}
	return fmt.Append(out, param)
}
