package grpcdoor

import (
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/access"
)

// unary serves any method but the inferences, through the method's generated handler.
func (r *rpc) unary(method grpc.MethodHandler, service any) error {
	ctx := access.WithCaller(r.stream.Context(), r.stream.Conn().RemoteAddr(), r.stream.TLS())
	response, err := method(service, ctx, func(request any) error {
		in, err := r.onlyMessage()
		if err != nil {
			return err
		}
		if err := in.unmarshal(ctx, request.(proto.Message)); err != nil {
			return err
		}
		return in.expectEnd()
	}, nil)
	if err != nil {
		return err
	}
	return r.send(response.(proto.Message))
}

func (r *rpc) infer() error {
	ctx := r.stream.Context()
	in, err := r.onlyMessage()
	if err != nil {
		return err
	}
	message, err := in.inference(ctx)
	defer message.leave()
	if err != nil {
		return err
	}
	request, err := message.request()
	if err != nil {
		return err
	}
	request.Header = r.stream.Header
	if message.arriving != nil {
		message.arriving.attach(ctx, request)
	} else if err := in.expectEnd(); err != nil {
		return err
	}
	encoded, err := door.Infer(ctx, r.door, request, message.arrived, encodeResponse)
	if err != nil {
		return err
	}
	return r.sendReply(encoded)
}
