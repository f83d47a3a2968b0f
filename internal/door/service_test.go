package door_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

func TestTheDaemonIsAsReadyAsItsSupervisor(t *testing.T) {
	for _, c := range []struct {
		notReady string
		status   int
		body     string
		health   healthpb.HealthCheckResponse_ServingStatus
	}{
		{"", http.StatusOK, `{"live": true, "ready": true}`, healthpb.HealthCheckResponse_SERVING},
		{"why", http.StatusBadRequest, `{"live": true, "ready": false, "error": "the daemon is not ready: why"}`, healthpb.HealthCheckResponse_NOT_SERVING},
	} {
		t.Run(c.health.String(), func(t *testing.T) {
			client := open(t, &fakeSupervisor{notReady: c.notReady})
			client.requireHTTP("GET /v2/health/live", "", http.StatusOK, `{"live": true}`)
			client.requireHTTP("GET /v2/health/ready", "", c.status, c.body)
			ready, err := client.ServerReady(t.Context(), new(pb.ServerReadyRequest))
			require.NoError(t, err)
			require.Equal(t, c.notReady == "", ready.GetReady())
			health, err := client.health.Check(t.Context(), new(healthpb.HealthCheckRequest))
			require.NoError(t, err)
			require.Equal(t, c.health, health.GetStatus())
		})
	}
}

func TestAModelIsAsReadyAsItsVersion(t *testing.T) {
	client := open(t, &fakeSupervisor{versions: map[string]*fakeVersion{"up": newVersion("up", true), "down": newVersion("down", false)}})
	client.requireHTTP("GET /v2/models/up/ready", "", http.StatusOK, `{"name": "up", "ready": true}`)
	client.requireHTTP("GET /v2/models/down/ready", "", http.StatusBadRequest, `{"name": "down", "ready": false, "error": "the model is not ready"}`)
	for name, want := range map[string]bool{"up": true, "down": false, "absent": false} {
		response, err := client.ModelReady(t.Context(), &pb.ModelReadyRequest{Name: name})
		require.NoError(t, err)
		require.Equal(t, want, response.GetReady(), name)
	}
}

func TestMetadataComesFromTheConfigWithNoStub(t *testing.T) {
	client := open(t, &fakeSupervisor{versions: map[string]*fakeVersion{"m": newVersion("m", false)}})
	client.requireHTTP("GET /v2/models/m", "", http.StatusOK, `{"name": "m", "versions": ["2", "3"], "platform": "python",
		"inputs": [{"name": "x", "datatype": "INT32", "shape": [1]}], "outputs": [{"name": "y", "datatype": "INT32", "shape": [1]}]}`)
}

func TestTheIndexJoinsSupervisedIndependentAndUnloadedModels(t *testing.T) {
	client := open(t, &fakeSupervisor{
		available: []string{"a", "b", "d"},
		entries: []roster.Entry{
			{Name: "b", Version: "1", State: roster.Unavailable, Reason: "bad \xff"},
			{Name: "d", Version: "2", State: roster.Ready, Loaded: true},
		},
	})
	client.serveEcho("c")
	const ready = `{"name": "c", "version": "1", "state": "READY"}, {"name": "d", "version": "2", "state": "READY"}`
	client.requireHTTP("POST /v2/repository/index", `{"ready": true}`, http.StatusOK, "["+ready+"]")
	client.requireHTTP("POST /v2/repository/index", "", http.StatusOK,
		`[{"name": "a"}, {"name": "b", "version": "1", "state": "UNAVAILABLE", "reason": "bad \ufffd"}, `+ready+"]")
	index, err := client.RepositoryIndex(t.Context(), new(pb.RepositoryIndexRequest))
	require.NoError(t, err, "protobuf takes only UTF-8")
	require.Len(t, index.GetModels(), 4)
}

func TestLoadsAndUnloadsReachTheSupervisor(t *testing.T) {
	supervisor := new(fakeSupervisor)
	client := open(t, supervisor)
	client.requireHTTP("POST /v2/repository/models/m/load", `{"parameters": {"config": "{}", "file:1/w": "AQI="}}`, http.StatusOK, "")
	client.requireHTTP("POST /v2/repository/models/m/unload", `{"parameters": {"unload_dependents": true}}`, http.StatusOK, "")
	_, err := client.RepositoryModelUnload(t.Context(), &pb.RepositoryModelUnloadRequest{ModelName: "n"})
	require.NoError(t, err)
	_, err = client.RepositoryModelLoad(t.Context(), &pb.RepositoryModelLoadRequest{
		ModelName: "n", Parameters: map[string]*pb.ModelRepositoryParameter{"unknown": {}},
	})
	require.Equal(t, codes.InvalidArgument, status.Code(err))

	require.Equal(t, []order{
		{verb: "load", model: "m", override: repository.Override{Config: "{}", Files: map[string][]byte{"1/w": {1, 2}}}},
		{verb: "unload", model: "m", dependents: true},
		{verb: "unload", model: "n"},
	}, supervisor.taken())
}

func TestTheSupervisorsErrorsKeepTheirMeaning(t *testing.T) {
	for code, httpStatus := range map[codes.Code]int{
		codes.InvalidArgument:  http.StatusBadRequest,
		codes.NotFound:         http.StatusNotFound,
		codes.Internal:         http.StatusInternalServerError,
		codes.Unavailable:      http.StatusServiceUnavailable,
		codes.DeadlineExceeded: http.StatusGatewayTimeout,
	} {
		t.Run(code.String(), func(t *testing.T) {
			client := open(t, &fakeSupervisor{failure: fault.New(code, "why")})
			for _, route := range []string{"POST /v2/repository/models/m/load", "POST /v2/repository/models/m/unload", "POST /v2/models/m/infer"} {
				client.requireHTTP(route, "{}", httpStatus, `{"error": "why"}`)
			}
			_, loadErr := client.RepositoryModelLoad(t.Context(), &pb.RepositoryModelLoadRequest{ModelName: "m"})
			_, unloadErr := client.RepositoryModelUnload(t.Context(), &pb.RepositoryModelUnloadRequest{ModelName: "m"})
			_, inferErr := client.ModelInfer(t.Context(), &pb.ModelInferRequest{ModelName: "m"})
			for _, err := range []error{loadErr, unloadErr, inferErr} {
				require.Equal(t, code, status.Code(err))
				require.Equal(t, "why", status.Convert(err).Message())
			}
		})
	}
}

func TestInferenceGoesToTheHeldVersionAndIsCounted(t *testing.T) {
	version := newVersion("m", true)
	version.Address = "m:3" // the name under which a real supervisor has an instance counted
	client := open(t, &fakeSupervisor{versions: map[string]*fakeVersion{"m": version}})
	client.serveEcho(version.Address)

	client.requireHTTP("POST /v2/models/m/infer", `{"inputs": [{"name": "x", "datatype": "INT32", "shape": [1], "data": [7]}]}`, http.StatusOK,
		`{"model_name": "m", "model_version": "3", "outputs": [{"name": "y", "datatype": "INT32", "shape": [1], "data": [7]}]}`)
	request := &pb.ModelInferRequest{
		ModelName: "m", Inputs: []*pb.InferTensor{{Name: "x", Datatype: "INT32", Shape: []int64{1}}}, RawInputContents: [][]byte{{1, 2, 3, 4}},
	}
	response, err := client.ModelInfer(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, request.GetRawInputContents(), response.GetRawOutputContents())
	request.Inputs[0].Datatype = "FP32"
	_, err = client.ModelInfer(t.Context(), request)
	require.Equal(t, codes.InvalidArgument, status.Code(err))

	report, err := client.ModelStatistics(t.Context(), &pb.ModelStatisticsRequest{Name: "m", Version: "3"})
	require.NoError(t, err)
	counts := report.GetModelStats()[0].GetInferenceStats()
	require.EqualValues(t, 2, counts.GetSuccess().GetCount())
	require.EqualValues(t, 1, counts.GetFail().GetCount())
}
