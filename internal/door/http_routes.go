package door

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// routes puts the service behind HTTP's paths.
func (d *Door) routes() http.Handler {
	s, mux := service{Door: d}, http.NewServeMux()
	handle := func(method, path string, handler func(*exchange) error) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			if x := (&exchange{Request: r, writer: w, door: d}); r.Method != method && method != "" {
				w.Header().Set("Allow", method)
				x.refuse(http.StatusMethodNotAllowed, "this path takes "+method)
			} else if err := handler(x); err != nil {
				x.fail(err)
			}
		})
	}
	get := func(path string, handler func(*exchange) error) { handle(http.MethodGet, path, handler) }
	// Any web page can make its reader's browser post to loopback, even as its own origin.
	post := func(path string, handler func(*exchange) error) {
		handle(http.MethodPost, path, func(x *exchange) error {
			if x.Header["Origin"] != nil || x.Header["Sec-Fetch-Site"] != nil {
				return invalid("this path takes no requests from web pages")
			}
			return handler(x)
		})
	}

	handle("", "/", func(x *exchange) error { return fault.New(codes.NotFound, "there is no path %.300q", x.URL.Path) })
	for _, path := range []string{"/v2", "/v2/{$}"} {
		get(path, func(x *exchange) error { return x.message(s.ServerMetadata(x.Context(), nil)) })
	}
	get("/v2/health/live", func(x *exchange) error { return x.json(http.StatusOK, object{"live": true}) })
	get("/v2/health/ready", func(x *exchange) error {
		reason := d.models.stubs.NotReady()
		return x.readiness(reason == "", object{"live": true}, "the daemon is not ready: "+reason)
	})
	get("/v2/models/stats", s.httpStatistics)
	for _, model := range []string{"/v2/models/{model}", "/v2/models/{model}/versions/{version}"} {
		handle(http.MethodPost, model+"/infer", d.httpInfer)
		get(model, func(x *exchange) error {
			return x.message(s.ModelMetadata(x.Context(), &pb.ModelMetadataRequest{Name: x.PathValue("model"), Version: x.PathValue("version")}))
		})
		get(model+"/config", func(x *exchange) error {
			response, err := s.ModelConfig(x.Context(), &pb.ModelConfigRequest{Name: x.PathValue("model"), Version: x.PathValue("version")})
			return x.message(response.GetConfig(), err)
		})
		get(model+"/ready", func(x *exchange) error {
			response, _ := s.ModelReady(x.Context(), &pb.ModelReadyRequest{Name: x.PathValue("model"), Version: x.PathValue("version")})
			return x.readiness(response.GetReady(), object{"name": x.PathValue("model")}, "the model is not ready")
		})
		get(model+"/stats", s.httpStatistics)
		handle("", model+"/trace/setting", unsupported("tracing"))
	}
	post("/v2/repository/index", s.httpIndex)
	post("/v2/repository/models/{model}/load", s.httpLoad)
	post("/v2/repository/models/{model}/unload", s.httpUnload)
	for _, region := range []string{"", "/region/{region}"} {
		get("/v2/systemsharedmemory"+region+"/status", s.httpRegions)
		post("/v2/systemsharedmemory"+region+"/unregister", func(x *exchange) error {
			d.regions.remove(x.PathValue("region"))
			return x.done(nil)
		})
		get("/v2/cudasharedmemory"+region+"/status", func(x *exchange) error { return x.json(http.StatusOK, []object{}) })
		post("/v2/cudasharedmemory"+region+"/unregister", func(x *exchange) error { return x.done(nil) })
	}
	post("/v2/systemsharedmemory/region/{region}/register", s.httpRegister)
	handle("", "/v2/cudasharedmemory/region/{region}/register", unsupported("CUDA shared memory"))
	handle("", "/v2/trace/setting", unsupported("tracing"))
	handle("", "/v2/logging", unsupported("changing the log's settings"))
	return mux
}

func unsupported(what string) func(*exchange) error {
	return func(*exchange) error { return fault.New(codes.Unimplemented, "%s is not supported", what) }
}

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
	if body["ready"] = ready; ready {
		return x.json(http.StatusOK, body)
	}
	body["error"] = otherwise
	return x.json(http.StatusBadRequest, body)
}

// readJSON leaves value as it is if the body is empty.
func (x *exchange) readJSON(value any) error {
	x.admit("")
	defer x.leave()
	body, size, err := x.body()
	if err != nil {
		return err
	}
	text, err := x.readText(body, -1, size)
	if len(text.decoded) > mostPieceBytes {
		x.door.noteLarge()
	}
	if err != nil || len(bytes.TrimSpace(text.decoded)) == 0 {
		return err
	} else if err := json.Unmarshal(text.decoded, value); err != nil {
		return invalid("the request's JSON: %w", err)
	}
	return nil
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
				return invalid("parameter %.300q: %w", key, err)
			}
			value.ParameterChoice = &pb.ModelRepositoryParameter_BytesParam{BytesParam: data}
		}
		request.Parameters[key] = value
	}
	_, err := s.RepositoryModelLoad(x.Context(), request)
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
	_, err := s.RepositoryModelUnload(x.Context(), &pb.RepositoryModelUnloadRequest{
		ModelName: x.PathValue("model"),
		Parameters: map[string]*pb.ModelRepositoryParameter{
			"unload_dependents": {ParameterChoice: &pb.ModelRepositoryParameter_BoolParam{BoolParam: body.Parameters.Dependents}},
		},
	})
	return x.done(err)
}

func (s service) httpRegions(x *exchange) error {
	regions, err := s.regions.list(x.PathValue("region"))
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
	return x.done(s.regions.add(&pb.RegionStatus{Name: x.PathValue("region"), Key: body.Key, Offset: body.Offset, ByteSize: body.Size}))
}
