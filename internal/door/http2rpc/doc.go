// Package http2rpc carries gRPC calls over HTTP/2, as streams of bytes that end with a status.
// Messages are left to the handler. x/net/http2 parses the frames and codes the headers.
//
// grpc-go's server passes each call from a reading goroutine to the handler's, and on to a
// writing goroutine, and copies each byte on the way. Here a call that is alone on its connection
// runs on the goroutine that read the call, a reply is written by the goroutine that made the
// reply, and large data moves straight between the socket's buffer and the handler's memory.
//
// server.go has the settings, session.go a connection's life, frames.go what is read and
// outbox.go what is written. stream.go, receive.go and send.go are a call, and headers.go is
// gRPC's use of headers. One lock for each connection guards the connection and its streams.
//
// # What a client can make the server hold
//
//	for each connection   a buffer for reading, one frame of headers, and about mostBacklogBytes to be written
//	for each stream       a window of data, and the stream's headers
//
// A stream counts towards [Config.MaxStreams] until its handler returns, even if the client has reset the stream.
package http2rpc
