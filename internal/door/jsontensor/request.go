package jsontensor

import (
	"bytes"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/tensor"
)

const maxParams = 4096 // in one object; fewer fit a call

// ParseRequest fills in r from its JSON. The text must outlast r, whose payloads point into the text.
func ParseRequest(text []byte, r *door.Request) error {
	s := &scanner{text: text}
	return s.document(func(key string) (err error) {
		switch key {
		case "id":
			r.ID, err = s.string()
		case "parameters":
			r.Params, err = s.params()
		case "inputs":
			r.Inputs, err = tensors(s, s.input)
		case "outputs":
			r.Outputs, err = tensors(s, s.output)
		default:
			err = s.skip()
		}
		return err
	})
}

func tensors[T any](s *scanner, read func(*T) error) (list []T, err error) {
	err = s.array(func() error {
		if len(list) == schema.MaxTensors {
			return s.errorf("a list has more tensors than the limit of %d", schema.MaxTensors)
		}
		list = append(list, *new(T))
		return read(&list[len(list)-1])
	})
	return list, err
}

func (s *scanner) input(in *door.Input) error {
	err := s.object(func(key string) (err error) {
		switch key {
		case "name":
			in.Name, err = s.string()
		case "datatype":
			in.DataTypeName, err = s.string()
		case "shape":
			in.Shape, err = s.shape()
		case "parameters":
			in.Params, err = s.params()
		case "data":
			in.Payload, err = s.data()
		default:
			err = s.skip()
		}
		return err
	})
	if err != nil && in.Name != "" {
		return door.About(in.Name, err)
	} else if err == nil && in.Shape == nil {
		return door.Invalid(`tensor %.255q has no "shape"`, in.Name)
	}
	return err
}

func (s *scanner) output(o *door.Output) error {
	return s.object(func(key string) (err error) {
		switch key {
		case "name":
			o.Name, err = s.string()
		case "parameters":
			o.Params, err = s.params()
		default:
			err = s.skip()
		}
		return err
	})
}

func (s *scanner) shape() (tensor.Shape, error) {
	shape := make(tensor.Shape, 0, 4)
	err := s.array(func() error {
		start := s.at
		value, err := s.scalar()
		dim, isInteger := value.(int64)
		shape = append(shape, dim)
		switch {
		case err != nil:
			return err
		case !isInteger:
			return s.errorf("a dimension of a shape is %.50s, not a signed 64-bit integer", bytes.TrimSpace(s.text[start:s.at]))
		case len(shape) > tensor.MaxRank:
			return s.errorf("a shape has more dimensions than the limit of %d", tensor.MaxRank)
		}
		return nil
	})
	return shape, err
}

func (s *scanner) params() (door.Params, error) {
	p := door.Params{}
	return p, s.object(func(key string) (err error) {
		if len(p) == maxParams {
			return s.errorf("it has more parameters than the limit of %d", maxParams)
		}
		p[key], err = s.scalar()
		if err != nil {
			return door.Invalid("parameter %.100q: %w", key, err)
		}
		return nil
	})
}

func (s *scanner) data() (jsonData, error) {
	start, count := s.at, int64(0)
	err := s.flatten(func([]byte) error {
		count++
		return nil
	})
	return jsonData{s.text[start:s.at], count}, err
}
