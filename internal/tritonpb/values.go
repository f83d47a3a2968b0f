package tritonpb

import "github.com/tensorduct/tensorduct/tensor"

var dataTypes = map[string]tensor.DataType{}

func init() {
	for d := tensor.Bool; d.Valid(); d++ {
		dataTypes[d.String()] = d
	}
}

// ParseDataType reads a name such as "FP32". The result for any other text is not valid.
func ParseDataType(name string) tensor.DataType { return dataTypes[name] }

// Parameters converts bool, int64, uint64, float64 and string values.
func Parameters(p map[string]any) map[string]*InferParameter {
	if len(p) == 0 {
		return nil
	}
	out := make(map[string]*InferParameter, len(p))
	for key, value := range p {
		choice := new(InferParameter)
		switch v := value.(type) {
		case bool:
			choice.ParameterChoice = &InferParameter_BoolParam{BoolParam: v}
		case int64:
			choice.ParameterChoice = &InferParameter_Int64Param{Int64Param: v}
		case uint64:
			choice.ParameterChoice = &InferParameter_Uint64Param{Uint64Param: v}
		case float64:
			choice.ParameterChoice = &InferParameter_DoubleParam{DoubleParam: v}
		case string:
			choice.ParameterChoice = &InferParameter_StringParam{StringParam: v}
		}
		out[key] = choice
	}
	return out
}
