// Package grpcdoor serves a door over gRPC: Triton's inference service, and the standard
// health service.
//
// A message is admitted before it is read, and large messages move in pieces, so the package
// works on the byte streams of package http2rpc. server.go sets the server up, unary.go and
// stream.go have the handlers, and rpc.go and receive.go move the messages. codec.go,
// contents.go and messages.go decode a request, and reply.go encodes a reply.
package grpcdoor
