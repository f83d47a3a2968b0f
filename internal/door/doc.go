// Package door is the core of the daemon's front door, which serves the KServe v2 protocol
// with Triton's extensions. The core knows neither HTTP nor gRPC: it admits a request,
// validates the request, and calls the model as any other user of package backend does.
// docs/kserve.md is the manual.
//
// Packages httpdoor and grpcdoor turn their messages into a [Request] (request.go), which
// takes one path through validate.go, call.go and reply.go. [Service] answers everything but
// inference, for both protocols. pass.go and room.go decide what a request may hold on the
// way, and when the request waits. supervisor.go declares all that the door needs of
// whoever runs the models.
package door
