package grpcdoor

import (
	"context"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tensorduct/tensorduct/internal/door"
)

// health is gRPC's standard health service.
type health struct {
	healthpb.UnimplementedHealthServer
	door *door.Door
}

func (h health) Check(context.Context, *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if h.door.NotReady() != "" {
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
}
