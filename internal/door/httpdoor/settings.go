package httpdoor

import (
	"encoding/json"
	"math"
	"net/http"

	"github.com/tensorduct/tensorduct/internal/door"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// readChanges returns the JSON object of a POST, and nothing for a GET.
func (x *exchange) readChanges() (changes object, err error) {
	if x.Method == http.MethodPost {
		err = x.readJSON(&changes)
	}
	return changes, err
}

func (s service) httpLogSettings(x *exchange) error {
	changes, err := x.readChanges()
	if err != nil {
		return err
	}
	request := &pb.LogSettingsRequest{Settings: map[string]*pb.LogSetting{}}
	for key, value := range changes {
		setting := new(pb.LogSetting)
		switch v := value.(type) {
		case nil:
		case bool:
			setting.ParameterChoice = &pb.LogSetting_BoolParam{BoolParam: v}
		case string:
			setting.ParameterChoice = &pb.LogSetting_StringParam{StringParam: v}
		default:
			number, isNumber := v.(float64)
			if !isNumber || number < 0 || number > math.MaxUint32 || number != math.Trunc(number) {
				return door.Invalid("%.100q is not a boolean, a string or a whole number from 0", key)
			}
			setting.ParameterChoice = &pb.LogSetting_Uint32Param{Uint32Param: uint32(number)}
		}
		request.Settings[key] = setting
	}
	response, err := s.LogSettings(x.withCaller(), request)
	if err != nil {
		return err
	}
	body := object{}
	for key, setting := range response.GetSettings() {
		switch v := setting.GetParameterChoice().(type) {
		case *pb.LogSetting_BoolParam:
			body[key] = v.BoolParam
		case *pb.LogSetting_StringParam:
			body[key] = v.StringParam
		case *pb.LogSetting_Uint32Param:
			body[key] = v.Uint32Param
		}
	}
	return x.json(http.StatusOK, body)
}

func (s service) httpTraceSetting(x *exchange) error {
	changes, err := x.readChanges()
	if err != nil {
		return err
	}
	request := &pb.TraceSettingRequest{ModelName: x.PathValue("model"), Settings: map[string]*pb.TraceValues{}}
	for key, value := range changes {
		list, isList := value.([]any)
		if !isList && value != nil {
			list = []any{value}
		}
		values := new(pb.TraceValues)
		for _, item := range list {
			text, isText := item.(string)
			if !isText {
				encoded, _ := json.Marshal(item) // it came from JSON
				text = string(encoded)
			}
			values.Value = append(values.Value, text)
		}
		request.Settings[key] = values
	}
	response, err := s.TraceSetting(x.Context(), request)
	if err != nil {
		return err
	}
	body := object{}
	for key, values := range response.GetSettings() {
		body[key] = values.GetValue()[0]
	}
	body["trace_level"] = response.GetSettings()["trace_level"].GetValue() // the one list
	return x.json(http.StatusOK, body)
}
