package jsontensor

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/tensor"
)

// The routes generate and generate_stream have a flat JSON object each way, with no shapes or datatypes.

// ParseGenerate fills in r from a flat object, whose keys are the model's inputs or else parameters.
// The text must outlast r, whose payloads point into the text.
func ParseGenerate(text []byte, declared *door.Declaration, r *door.Request) error {
	s := &scanner{text: text}
	r.Params = door.Params{}
	member := func(key string) error { return s.generateMember(key, declared, r) }
	err := s.document(func(key string) error {
		if _, isInput := declared.Inputs.Find(key); key == "parameters" && !isInput {
			return s.object(member)
		}
		return member(key)
	})
	r.ID, _ = r.Params["id"].(string)
	return err
}

func (s *scanner) generateMember(key string, declared *door.Declaration, r *door.Request) (err error) {
	index, isInput := declared.Inputs.Find(key)
	if !isInput {
		if len(r.Params) == maxParams {
			return s.errorf("it has more parameters than the limit of %d", maxParams)
		}
		r.Params[key], err = s.scalar()
		if err != nil {
			return door.Invalid("%.100q is not an input of the model, and so is a parameter: %w", key, err)
		}
		return nil
	}
	if slices.ContainsFunc(r.Inputs, func(in door.Input) bool { return in.Name == key }) {
		return s.errorf("input %q is given twice", key)
	}
	spec := declared.Inputs.Specs[index]
	data, err := s.data()
	if err != nil {
		return door.About(key, err)
	}
	shape, err := fitShape(door.ShapeOf(spec), data.count)
	if err != nil {
		return door.About(key, err)
	}
	r.Inputs = append(r.Inputs, door.Input{Tensor: tensor.Tensor{Name: key, Shape: shape}, DataTypeName: spec.DataType.String(), Payload: data})
	return nil
}

// fitShape gives the elements to the last dimension of any size, and makes each other such dimension 1.
func fitShape(declared tensor.Shape, elements int64) (tensor.Shape, error) {
	shape, free := slices.Clone(declared), -1
	for i, dim := range shape {
		if dim == -1 {
			shape[i], free = 1, i
		}
	}
	fixed, err := shape.Elements()
	switch {
	case err != nil:
		return nil, err
	case free >= 0 && fixed > 0 && elements%fixed == 0:
		shape[free] = elements / fixed
	case elements != fixed:
		return nil, fmt.Errorf("its %d elements do not fit the shape %s", elements, declared)
	}
	return shape, nil
}

// CheckGenerated is [CheckReply] for [WriteGenerated].
func CheckGenerated(r *door.Reply) error {
	for i := range r.Tensors {
		r.Tensors[i].Form = door.AsJSON
	}
	return CheckReply(r)
}

// WriteGenerated writes a reply that has passed [CheckGenerated] as a flat object on one line, with sorted
// keys. Of two values with one name, the reply's own field comes before a parameter, and that before an output.
func WriteGenerated(to io.Writer, r *door.Reply) (err error) {
	members := map[string]any{}
	for i := range r.Tensors {
		members[r.Tensors[i].Name] = r.Tensors[i].Tensor
	}
	maps.Copy(members, r.Response.Params())
	members["model_name"], members["model_version"] = r.Model, r.Version
	if r.ID != "" {
		members["id"] = r.ID
	}
	out := []byte{'{'}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		out = append(AppendString(out, key), ':')
		if t, isTensor := members[key].(tensor.Tensor); isTensor {
			out, err = appendFlat(out, t, drainTo(to))
		} else {
			out = appendParam(out, members[key])
		}
		if err != nil {
			return err
		}
		out = append(out, ',')
	}
	_, err = to.Write(closeList(out, '}'))
	return err
}

// appendFlat writes a tensor's one element as a bare value, and any other number of elements as an array.
func appendFlat(out []byte, t tensor.Tensor, drain drainFunc) ([]byte, error) {
	if count, _ := t.Shape.Elements(); count != 1 {
		return appendData(out, t, drain)
	}
	out, err := appendElements(out, t, drain)
	if err != nil {
		return nil, err
	}
	return out[:len(out)-len(",")], nil
}
