package httpdoor

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/repository"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// service puts the door's service behind HTTP's bodies.
type service struct{ door.Service }

type object = map[string]any

func (x *exchange) json(status int, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		x.send(status, "application/json", text)
	}
	return err
}

func (x *exchange) message(message proto.Message, err error) error {
	if err != nil {
		return err
	}
	return x.json(http.StatusOK, repository.Object(message))
}

func (x *exchange) done(err error) error {
	if err == nil {
		x.send(http.StatusOK, "application/json")
	}
	return err
}

func (x *exchange) readiness(ready bool, body object, otherwise string) error {
	body["ready"] = ready
	if ready {
		return x.json(http.StatusOK, body)
	}
	body["error"] = otherwise
	return x.json(http.StatusBadRequest, body)
}

func (s service) httpStatistics(x *exchange) error {
	return x.message(s.ModelStatistics(x.Context(), &pb.ModelStatisticsRequest{Name: x.PathValue("model"), Version: x.PathValue("version")}))
}

func (s service) httpIndex(x *exchange) error {
	var body struct{ Ready bool }
	if err := x.readJSON(&body); err != nil {
		return err
	}
	response, err := s.RepositoryIndex(x.Context(), &pb.RepositoryIndexRequest{Ready: body.Ready})
	if err != nil {
		return err
	}
	entries := []object{}
	for _, model := range response.GetModels() {
		entry := repository.Object(model)
		maps.DeleteFunc(entry, func(_ string, value any) bool { return value == "" })
		entries = append(entries, entry)
	}
	return x.json(http.StatusOK, entries)
}

func (s service) httpLoad(x *exchange) error {
	var body struct{ Parameters map[string]string }
	if err := x.readJSON(&body); err != nil {
		return err
	}
	request := &pb.RepositoryModelLoadRequest{ModelName: x.PathValue("model"), Parameters: map[string]*pb.ModelRepositoryParameter{}}
	for key, text := range body.Parameters {
		value := &pb.ModelRepositoryParameter{ParameterChoice: &pb.ModelRepositoryParameter_StringParam{StringParam: text}}
		if strings.HasPrefix(key, "file:") {
			data, err := base64.StdEncoding.DecodeString(text)
			if err != nil {
				return door.Invalid("parameter %.300q: %w", key, err)
			}
			value.ParameterChoice = &pb.ModelRepositoryParameter_BytesParam{BytesParam: data}
		}
		request.Parameters[key] = value
	}
	_, err := s.RepositoryModelLoad(x.withCaller(), request)
	return x.done(err)
}

func (s service) httpUnload(x *exchange) error {
	var body struct {
		Parameters struct {
			Dependents bool `json:"unload_dependents"`
		}
	}
	if err := x.readJSON(&body); err != nil {
		return err
	}
	_, err := s.RepositoryModelUnload(x.withCaller(), &pb.RepositoryModelUnloadRequest{
		ModelName: x.PathValue("model"),
		Parameters: map[string]*pb.ModelRepositoryParameter{
			"unload_dependents": {ParameterChoice: &pb.ModelRepositoryParameter_BoolParam{BoolParam: body.Parameters.Dependents}},
		},
	})
	return x.done(err)
}

func (s service) httpRegions(x *exchange) error {
	regions, err := s.Regions.List(x.PathValue("region"))
	if err != nil {
		return err
	}
	entries := []object{}
	for _, name := range slices.Sorted(maps.Keys(regions)) {
		entries = append(entries, repository.Object(regions[name]))
	}
	return x.json(http.StatusOK, entries)
}

func (s service) httpRegister(x *exchange) error {
	var body struct {
		Key    string
		Offset uint64
		Size   uint64 `json:"byte_size"`
	}
	if err := x.readJSON(&body); err != nil {
		return err
	}
	return x.done(s.Regions.Add(&pb.RegionStatus{Name: x.PathValue("region"), Key: body.Key, Offset: body.Offset, ByteSize: body.Size}))
}
