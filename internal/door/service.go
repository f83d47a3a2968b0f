package door

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/release"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

var extensions = []string{
	"classification", "sequence", "model_repository", "model_repository(unload_dependents)", "schedule_policy", "model_configuration",
	"system_shared_memory", "binary_tensor_data", "parameters", "statistics", "logging",
}

// Service answers everything but inference, for both protocols. The methods are those of
// [pb.GRPCInferenceServiceServer].
type Service struct {
	pb.UnimplementedGRPCInferenceServiceServer
	*Door
}

// ServerLive always says yes.
func (Service) ServerLive(context.Context, *pb.ServerLiveRequest) (*pb.ServerLiveResponse, error) {
	return &pb.ServerLiveResponse{Live: true}, nil
}

// ServerReady reports the daemon's readiness.
func (s Service) ServerReady(context.Context, *pb.ServerReadyRequest) (*pb.ServerReadyResponse, error) {
	return &pb.ServerReadyResponse{Ready: s.NotReady() == ""}, nil
}

// ServerMetadata names the daemon, its release and the extensions that it has.
func (s Service) ServerMetadata(context.Context, *pb.ServerMetadataRequest) (*pb.ServerMetadataResponse, error) {
	response := &pb.ServerMetadataResponse{Name: "tensorduct", Version: release.Version(), Extensions: slices.Clone(extensions)}
	if s.Tracer != nil {
		response.Extensions = append(response.Extensions, "trace")
	}
	return response, nil
}

// ModelReady never fails: a model that cannot be found is not ready, nor is any model once the door drains.
func (s Service) ModelReady(ctx context.Context, r *pb.ModelReadyRequest) (*pb.ModelReadyResponse, error) {
	if s.draining.Load() {
		return new(pb.ModelReadyResponse), nil
	}
	m, err := s.models.find(ctx, r.GetName(), r.GetVersion())
	if err != nil {
		return new(pb.ModelReadyResponse), nil
	}
	defer m.release()
	return &pb.ModelReadyResponse{Ready: m.supervised == nil || m.supervised.Ready()}, nil
}

// describe returns a model's declaration, and the versions that the model is served in, oldest first.
func (s Service) describe(ctx context.Context, name, version string) (*Declaration, []string, error) {
	m, err := s.models.find(ctx, name, version)
	if err != nil {
		return nil, nil, err
	}
	defer m.release()
	versions := []string{m.version}
	if m.supervised != nil && version == "" {
		versions = m.supervised.Describe().Model.VersionNames()
		slices.Reverse(versions)
	}
	d, err := m.declaration(ctx)
	return d, versions, err
}

// ModelMetadata returns a model's tensors and versions.
func (s Service) ModelMetadata(ctx context.Context, r *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	d, versions, err := s.describe(ctx, r.GetName(), r.GetVersion())
	if err != nil {
		return nil, err
	}
	list := func(specs []tensor.Spec) (tensors []*pb.TensorMetadata) {
		for _, spec := range specs {
			tensors = append(tensors, &pb.TensorMetadata{Name: spec.Name, Datatype: spec.DataType.String(), Shape: ShapeOf(spec)})
		}
		return tensors
	}
	return &pb.ModelMetadataResponse{
		Name: d.Name, Versions: versions, Platform: cmp.Or(d.Config.GetPlatform(), d.Config.GetBackend()),
		Inputs: list(d.Inputs.Specs), Outputs: list(d.Outputs.Specs),
	}, nil
}

// ModelConfig returns a model's config, with the defaults filled in.
func (s Service) ModelConfig(ctx context.Context, r *pb.ModelConfigRequest) (*pb.ModelConfigResponse, error) {
	d, _, err := s.describe(ctx, r.GetName(), r.GetVersion())
	if err != nil {
		return nil, err
	}
	return &pb.ModelConfigResponse{Config: d.Config}, nil
}

// ModelStatistics returns the figures of one model, or of all loaded models if the request names none.
func (s Service) ModelStatistics(ctx context.Context, r *pb.ModelStatisticsRequest) (*pb.ModelStatisticsResponse, error) {
	response := new(pb.ModelStatisticsResponse)
	add := func(name, version string) {
		report, _ := s.Stats.Of(name, version).Read()
		response.ModelStats = append(response.ModelStats, report)
	}
	entries, _, err := s.models.index(ctx)
	if r.GetName() != "" {
		_, versions, err := s.describe(ctx, r.GetName(), r.GetVersion())
		for _, version := range versions {
			add(r.GetName(), version)
		}
		return response, err
	}
	for _, entry := range entries {
		if entry.Loaded {
			add(entry.Name, entry.Version)
		}
	}
	return response, err
}

// RepositoryIndex lists the ready models or, unless the request asks only for those, every known model.
func (s Service) RepositoryIndex(ctx context.Context, r *pb.RepositoryIndexRequest) (*pb.RepositoryIndexResponse, error) {
	entries, _, err := s.models.index(ctx)
	names, listErr := s.supervisor.Available()
	response, known := new(pb.RepositoryIndexResponse), map[string]bool{}
	for _, e := range entries {
		known[e.Name] = true
		if e.State == roster.Ready || !r.GetReady() {
			response.Models = append(response.Models, &pb.ModelIndex{Name: e.Name, Version: e.Version, State: string(e.State), Reason: ValidText(e.Reason)})
		}
	}
	for _, name := range names {
		if !known[name] && !r.GetReady() {
			response.Models = append(response.Models, &pb.ModelIndex{Name: name})
		}
	}
	for _, m := range response.Models {
		m.Name = ValidText(m.GetName())
	}
	slices.SortStableFunc(response.Models, func(a, b *pb.ModelIndex) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return response, cmp.Or(err, listErr)
}

// RepositoryModelLoad loads a model, with any config and files that the request brings.
func (s Service) RepositoryModelLoad(ctx context.Context, r *pb.RepositoryModelLoadRequest) (*pb.RepositoryModelLoadResponse, error) {
	name, override := cmp.Or(r.GetModelName(), r.GetRepositoryName()), repository.Override{Files: map[string][]byte{}}
	for key, value := range r.GetParameters() {
		_, isBytes := value.GetParameterChoice().(*pb.ModelRepositoryParameter_BytesParam)
		if path, isFile := strings.CutPrefix(key, "file:"); isFile && isBytes {
			override.Files[path] = value.GetBytesParam()
		} else if key == "config" && value.GetStringParam() != "" {
			override.Config = value.GetStringParam()
		} else {
			return nil, Invalid(`load parameter %.100q is neither "config" with text nor "file:PATH" with bytes`, key)
		}
	}
	slog.Info("load requested", "model", fmt.Sprintf("%.255s", name), "caller", access.Caller(ctx), "own_config", override.Config != "", "own_files", len(override.Files))
	return &pb.RepositoryModelLoadResponse{ModelName: name, IsLoaded: true}, s.supervisor.Load(ctx, name, override)
}

// RepositoryModelUnload unloads a model.
func (s Service) RepositoryModelUnload(ctx context.Context, r *pb.RepositoryModelUnloadRequest) (*pb.RepositoryModelUnloadResponse, error) {
	name := cmp.Or(r.GetModelName(), r.GetRepositoryName())
	slog.Info("unload requested", "model", fmt.Sprintf("%.255s", name), "caller", access.Caller(ctx))
	return &pb.RepositoryModelUnloadResponse{ModelName: name, IsUnloaded: true}, s.supervisor.Unload(ctx, name, r.GetParameters()["unload_dependents"].GetBoolParam())
}

// SystemSharedMemoryStatus returns one region, or all regions if the request names none.
func (s Service) SystemSharedMemoryStatus(_ context.Context, r *pb.SystemSharedMemoryStatusRequest) (*pb.SystemSharedMemoryStatusResponse, error) {
	regions, err := s.Regions.List(r.GetName())
	return &pb.SystemSharedMemoryStatusResponse{Regions: regions}, err
}

// SystemSharedMemoryRegister maps a client's region.
func (s Service) SystemSharedMemoryRegister(_ context.Context, r *pb.SystemSharedMemoryRegisterRequest) (*pb.SystemSharedMemoryRegisterResponse, error) {
	return new(pb.SystemSharedMemoryRegisterResponse), s.Regions.Add(&pb.RegionStatus{Name: r.GetName(), Key: r.GetKey(), Offset: r.GetOffset(), ByteSize: r.GetByteSize()})
}

// SystemSharedMemoryUnregister drops one region, or all regions if the request names none.
func (s Service) SystemSharedMemoryUnregister(_ context.Context, r *pb.SystemSharedMemoryUnregisterRequest) (*pb.SystemSharedMemoryUnregisterResponse, error) {
	s.Regions.Remove(r.GetName())
	return new(pb.SystemSharedMemoryUnregisterResponse), nil
}

// CudaSharedMemoryStatus lists nothing, since no CUDA region can be registered.
func (Service) CudaSharedMemoryStatus(context.Context, *pb.CudaSharedMemoryStatusRequest) (*pb.CudaSharedMemoryStatusResponse, error) {
	return new(pb.CudaSharedMemoryStatusResponse), nil
}

// CudaSharedMemoryUnregister succeeds, since clients clear all CUDA regions before they start.
func (Service) CudaSharedMemoryUnregister(context.Context, *pb.CudaSharedMemoryUnregisterRequest) (*pb.CudaSharedMemoryUnregisterResponse, error) {
	return new(pb.CudaSharedMemoryUnregisterResponse), nil
}
