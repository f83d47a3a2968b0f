package grpcdoor

import (
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/door/http2rpc"
	"github.com/tensorduct/tensorduct/internal/fault"
)

// groups has every method's group, by the method's name. A method that is not here is not served.
var groups = map[string]access.Group{
	"ServerLive": access.Health, "ServerReady": access.Health, "ModelReady": access.Health, "Check": access.Health,
	"ServerMetadata": access.Metadata, "ModelMetadata": access.Metadata,
	"ModelInfer": access.Inference, "ModelStreamInfer": access.Inference,
	"ModelConfig": access.ModelConfig, "ModelStatistics": access.Statistics,
	"RepositoryIndex": access.Repository, "RepositoryModelLoad": access.Repository, "RepositoryModelUnload": access.Repository,
	"SystemSharedMemoryStatus": access.SharedMemory, "SystemSharedMemoryRegister": access.SharedMemory,
	"SystemSharedMemoryUnregister": access.SharedMemory, "CudaSharedMemoryStatus": access.SharedMemory,
	"CudaSharedMemoryUnregister": access.SharedMemory,
	"TraceSetting":               access.Trace, "LogSettings": access.Logging,
}

// checkSecret refuses a call that lacks its group's secret, with Triton's code and words. rule may be nil.
func checkSecret(rule *access.Rule, stream *http2rpc.Stream) error {
	if rule == nil {
		return nil
	}
	header := "triton-grpc-protocol-" + strings.ToLower(rule.Key)
	if !rule.Admits(stream.Header(header)) {
		return fault.New(codes.Unavailable, "This protocol is restricted, expecting header '%s'", header)
	}
	return nil
}
