package httpdoor

import (
	"net/http"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// noGroup is for what cannot be restricted.
const noGroup access.Group = ""

// Routes returns the handler of all the protocol's paths, for [Serve].
func Routes(d *door.Door, rules access.Rules) http.Handler {
	s, mux := service{door.Service{Door: d}}, http.NewServeMux()
	handle := func(group access.Group, method, path string, handler func(*exchange) error) {
		rule := rules[group]
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			x := &exchange{Request: r, writer: w, door: d}
			if rule != nil && !rule.Admits(r.Header.Get(rule.Key)) {
				x.refuse(http.StatusForbidden, "This API is restricted, expecting header '"+rule.Key+"'") // Triton's words
			} else if r.Method != method && method != "" {
				w.Header().Set("Allow", method)
				x.refuse(http.StatusMethodNotAllowed, "this path takes "+method)
			} else if err := handler(x); err != nil {
				x.fail(err)
			}
		})
	}
	get := func(group access.Group, path string, handler func(*exchange) error) {
		handle(group, http.MethodGet, path, handler)
	}
	post := func(group access.Group, path string, handler func(*exchange) error) {
		handle(group, http.MethodPost, path, notFromPages(handler))
	}
	settings := func(group access.Group, path string, handler func(*exchange) error) {
		handle(group, "", path, notFromPages(handler))
	}

	handle(noGroup, "", "/", func(x *exchange) error { return fault.New(codes.NotFound, "there is no path %.300q", x.URL.Path) })
	for _, path := range []string{"/v2", "/v2/{$}"} {
		get(access.Metadata, path, func(x *exchange) error { return x.message(s.ServerMetadata(x.Context(), nil)) })
	}
	get(access.Health, "/v2/health/live", func(x *exchange) error { return x.json(http.StatusOK, object{"live": true}) })
	get(access.Health, "/v2/health/ready", func(x *exchange) error {
		reason := d.NotReady()
		return x.readiness(reason == "", object{"live": true}, "the daemon is not ready: "+reason)
	})
	get(access.Statistics, "/v2/models/stats", s.httpStatistics)
	for _, model := range []string{"/v2/models/{model}", "/v2/models/{model}/versions/{version}"} {
		handle(access.Inference, http.MethodPost, model+"/infer", (*exchange).infer)
		handle(access.Inference, http.MethodPost, model+"/generate", generating((*exchange).answerOnce))
		handle(access.Inference, http.MethodPost, model+"/generate_stream", generating((*exchange).answerWithEvents))
		get(access.Metadata, model, func(x *exchange) error {
			return x.message(s.ModelMetadata(x.Context(), &pb.ModelMetadataRequest{Name: x.PathValue("model"), Version: x.PathValue("version")}))
		})
		get(access.ModelConfig, model+"/config", func(x *exchange) error {
			response, err := s.ModelConfig(x.Context(), &pb.ModelConfigRequest{Name: x.PathValue("model"), Version: x.PathValue("version")})
			return x.message(response.GetConfig(), err)
		})
		get(access.Health, model+"/ready", func(x *exchange) error {
			response, _ := s.ModelReady(x.Context(), &pb.ModelReadyRequest{Name: x.PathValue("model"), Version: x.PathValue("version")})
			return x.readiness(response.GetReady(), object{"name": x.PathValue("model")}, "the model is not ready")
		})
		get(access.Statistics, model+"/stats", s.httpStatistics)
		settings(access.Trace, model+"/trace/setting", s.httpTraceSetting)
	}
	post(access.Repository, "/v2/repository/index", s.httpIndex)
	post(access.Repository, "/v2/repository/models/{model}/load", s.httpLoad)
	post(access.Repository, "/v2/repository/models/{model}/unload", s.httpUnload)
	for _, region := range []string{"", "/region/{region}"} {
		get(access.SharedMemory, "/v2/systemsharedmemory"+region+"/status", s.httpRegions)
		post(access.SharedMemory, "/v2/systemsharedmemory"+region+"/unregister", func(x *exchange) error {
			d.Regions.Remove(x.PathValue("region"))
			return x.done(nil)
		})
		get(access.SharedMemory, "/v2/cudasharedmemory"+region+"/status", func(x *exchange) error { return x.json(http.StatusOK, []object{}) })
		post(access.SharedMemory, "/v2/cudasharedmemory"+region+"/unregister", func(x *exchange) error { return x.done(nil) })
	}
	post(access.SharedMemory, "/v2/systemsharedmemory/region/{region}/register", s.httpRegister)
	handle(access.SharedMemory, "", "/v2/cudasharedmemory/region/{region}/register", unsupported("CUDA shared memory"))
	settings(access.Trace, "/v2/trace/setting", s.httpTraceSetting)
	settings(access.Logging, "/v2/logging", s.httpLogSettings)
	return mux
}

func unsupported(what string) func(*exchange) error {
	return func(*exchange) error { return fault.New(codes.Unimplemented, "%s is not supported", what) }
}

// notFromPages guards a path that changes something. Any web page can make its reader's browser
// post to loopback, even as its own origin.
func notFromPages(handler func(*exchange) error) func(*exchange) error {
	return func(x *exchange) error {
		if x.Method != http.MethodGet && (x.Header["Origin"] != nil || x.Header["Sec-Fetch-Site"] != nil) {
			return door.Invalid("this path takes no requests from web pages")
		}
		return handler(x)
	}
}
