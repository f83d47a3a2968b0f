package grpcdoor

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/door"
)

// handleUnary returns the handler of a method of the door's service.
func (s *Server) handleUnary(method grpc.MethodHandler) grpc.StreamHandler {
	return func(server any, stream grpc.ServerStream) error {
		call, ctx := s.newRPC(stream), stream.Context()
		defer call.close()
		response, err := method(server, ctx, func(request any) error {
			in, err := call.onlyMessage()
			if err != nil {
				return err
			}
			if err := in.unmarshal(ctx, request.(proto.Message)); err != nil {
				return err
			}
			return in.expectEnd()
		}, nil)
		if err != nil {
			return brief(err)
		}
		return call.send(response)
	}
}

func (s *Server) handleInfer(_ any, stream grpc.ServerStream) error {
	call := s.newRPC(stream)
	defer call.close()
	return brief(call.infer(stream.Context()))
}

func (r *rpc) infer(ctx context.Context) error {
	in, err := r.onlyMessage()
	if err != nil {
		return err
	}
	message, err := in.inference(ctx)
	defer message.leave()
	if err != nil {
		return err
	}
	if err := in.expectEnd(); err != nil {
		return err
	}
	request, err := message.request()
	if err != nil {
		return err
	}
	encoded, err := door.Infer(ctx, r.door, request, message.arrived, encodeResponse)
	if err != nil {
		return err
	}
	return r.sendReply(encoded)
}
