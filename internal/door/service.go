package door

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/internal/release"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

var extensions = []string{
	"classification", "model_repository", "model_repository(unload_dependents)", "schedule_policy", "model_configuration",
	"system_shared_memory", "binary_tensor_data", "parameters", "statistics",
}

// service answers all but inference, for both doors.
type service struct {
	pb.UnimplementedGRPCInferenceServiceServer
	*Door
}

func (service) ServerLive(context.Context, *pb.ServerLiveRequest) (*pb.ServerLiveResponse, error) {
	return &pb.ServerLiveResponse{Live: true}, nil
}

func (s service) ServerReady(context.Context, *pb.ServerReadyRequest) (*pb.ServerReadyResponse, error) {
	return &pb.ServerReadyResponse{Ready: s.models.stubs.NotReady() == ""}, nil
}

func (service) ServerMetadata(context.Context, *pb.ServerMetadataRequest) (*pb.ServerMetadataResponse, error) {
	return &pb.ServerMetadataResponse{Name: "tensorduct", Version: release.Version(), Extensions: extensions}, nil
}

func (s service) ModelReady(ctx context.Context, r *pb.ModelReadyRequest) (*pb.ModelReadyResponse, error) {
	m, err := s.models.find(ctx, r.GetName(), r.GetVersion())
	if err != nil {
		return new(pb.ModelReadyResponse), nil
	}
	defer m.release()
	return &pb.ModelReadyResponse{Ready: m.supervised == nil || m.supervised.Ready()}, nil
}

// describe returns a model's declaration, and the versions that it is served in, oldest first.
func (s service) describe(ctx context.Context, name, version string) (*declaration, []string, error) {
	m, err := s.models.find(ctx, name, version)
	if err != nil {
		return nil, nil, err
	}
	defer m.release()
	versions := []string{m.version}
	if m.supervised != nil && version == "" {
		versions = m.supervised.Model.VersionNames()
		slices.Reverse(versions)
	}
	d, err := m.declaration(ctx)
	return d, versions, err
}

func (s service) ModelMetadata(ctx context.Context, r *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	d, versions, err := s.describe(ctx, r.GetName(), r.GetVersion())
	if err != nil {
		return nil, err
	}
	list := func(specs []tensor.Spec) (tensors []*pb.TensorMetadata) {
		for _, spec := range specs {
			tensors = append(tensors, &pb.TensorMetadata{Name: spec.Name, Datatype: spec.DataType.String(), Shape: shapeOf(spec)})
		}
		return tensors
	}
	return &pb.ModelMetadataResponse{
		Name: d.Name, Versions: versions, Platform: cmp.Or(d.config.GetPlatform(), d.config.GetBackend()),
		Inputs: list(d.Inputs.Specs), Outputs: list(d.Outputs.Specs),
	}, nil
}

func (s service) ModelConfig(ctx context.Context, r *pb.ModelConfigRequest) (*pb.ModelConfigResponse, error) {
	d, _, err := s.describe(ctx, r.GetName(), r.GetVersion())
	if err != nil {
		return nil, err
	}
	return &pb.ModelConfigResponse{Config: d.config}, nil
}

func (s service) ModelStatistics(ctx context.Context, r *pb.ModelStatisticsRequest) (*pb.ModelStatisticsResponse, error) {
	response := new(pb.ModelStatisticsResponse)
	add := func(name, version string) {
		report, _ := s.models.statsOf(name, version).read(name, version)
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

func (s service) RepositoryIndex(ctx context.Context, r *pb.RepositoryIndexRequest) (*pb.RepositoryIndexResponse, error) {
	entries, _, err := s.models.index(ctx)
	names, listErr := s.models.stubs.Available()
	response, known := new(pb.RepositoryIndexResponse), map[string]bool{}
	for _, e := range entries {
		if known[e.Name] = true; e.State == supervisor.Ready || !r.GetReady() {
			response.Models = append(response.Models, &pb.ModelIndex{Name: e.Name, Version: e.Version, State: string(e.State), Reason: valid(e.Reason)})
		}
	}
	for _, name := range names {
		if !known[name] && !r.GetReady() {
			response.Models = append(response.Models, &pb.ModelIndex{Name: name})
		}
	}
	for _, m := range response.Models {
		m.Name = valid(m.GetName())
	}
	slices.SortStableFunc(response.Models, func(a, b *pb.ModelIndex) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return response, cmp.Or(err, listErr)
}

// valid makes text from a file system or a process fit for a protobuf string.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func (s service) RepositoryModelLoad(ctx context.Context, r *pb.RepositoryModelLoadRequest) (*pb.RepositoryModelLoadResponse, error) {
	name, override := cmp.Or(r.GetModelName(), r.GetRepositoryName()), repository.Override{Files: map[string][]byte{}}
	for key, value := range r.GetParameters() {
		_, isBytes := value.GetParameterChoice().(*pb.ModelRepositoryParameter_BytesParam)
		if path, isFile := strings.CutPrefix(key, "file:"); isFile && isBytes {
			override.Files[path] = value.GetBytesParam()
		} else if key == "config" && value.GetStringParam() != "" {
			override.Config = value.GetStringParam()
		} else {
			return nil, invalid(`load parameter %.100q is neither "config" with text nor "file:PATH" with bytes`, key)
		}
	}
	return &pb.RepositoryModelLoadResponse{ModelName: name, IsLoaded: true}, s.models.stubs.Load(ctx, name, override)
}

func (s service) RepositoryModelUnload(ctx context.Context, r *pb.RepositoryModelUnloadRequest) (*pb.RepositoryModelUnloadResponse, error) {
	name := cmp.Or(r.GetModelName(), r.GetRepositoryName())
	return &pb.RepositoryModelUnloadResponse{ModelName: name, IsUnloaded: true}, s.models.stubs.Unload(ctx, name, r.GetParameters()["unload_dependents"].GetBoolParam())
}

func (s service) SystemSharedMemoryStatus(_ context.Context, r *pb.SystemSharedMemoryStatusRequest) (*pb.SystemSharedMemoryStatusResponse, error) {
	regions, err := s.regions.list(r.GetName())
	return &pb.SystemSharedMemoryStatusResponse{Regions: regions}, err
}

func (s service) SystemSharedMemoryRegister(_ context.Context, r *pb.SystemSharedMemoryRegisterRequest) (*pb.SystemSharedMemoryRegisterResponse, error) {
	return new(pb.SystemSharedMemoryRegisterResponse), s.regions.add(&pb.RegionStatus{Name: r.GetName(), Key: r.GetKey(), Offset: r.GetOffset(), ByteSize: r.GetByteSize()})
}

func (s service) SystemSharedMemoryUnregister(_ context.Context, r *pb.SystemSharedMemoryUnregisterRequest) (*pb.SystemSharedMemoryUnregisterResponse, error) {
	s.regions.remove(r.GetName())
	return new(pb.SystemSharedMemoryUnregisterResponse), nil
}

// No CUDA region can be registered, but clients clear them all before they start.

func (service) CudaSharedMemoryStatus(context.Context, *pb.CudaSharedMemoryStatusRequest) (*pb.CudaSharedMemoryStatusResponse, error) {
	return new(pb.CudaSharedMemoryStatusResponse), nil
}

func (service) CudaSharedMemoryUnregister(context.Context, *pb.CudaSharedMemoryUnregisterRequest) (*pb.CudaSharedMemoryUnregisterResponse, error) {
	return new(pb.CudaSharedMemoryUnregisterResponse), nil
}
