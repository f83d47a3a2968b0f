// Package tritonpb has the messages that Triton's users already
// have: config.pbtxt, and the KServe v2 gRPC service with Triton's extensions.
package tritonpb
