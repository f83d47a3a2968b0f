package httpdoor

import (
	"net/http"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Routes returns the handler of all the protocol's paths, for [Serve].
func Routes(d *door.Door) http.Handler {
	s, mux := service{door.Service{Door: d}}, http.NewServeMux()
	handle := func(method, path string, handler func(*exchange) error) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			x := &exchange{Request: r, writer: w, door: d}
			if r.Method != method && method != "" {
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
				return door.Invalid("this path takes no requests from web pages")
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
		reason := d.NotReady()
		return x.readiness(reason == "", object{"live": true}, "the daemon is not ready: "+reason)
	})
	get("/v2/models/stats", s.httpStatistics)
	for _, model := range []string{"/v2/models/{model}", "/v2/models/{model}/versions/{version}"} {
		handle(http.MethodPost, model+"/infer", (*exchange).infer)
		handle(http.MethodPost, model+"/generate", generating((*exchange).answerOnce))
		handle(http.MethodPost, model+"/generate_stream", generating((*exchange).answerWithEvents))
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
			d.Regions.Remove(x.PathValue("region"))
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
