// Package backend calls models that run in other processes on this host.
//
// [Open] a model, then for each call: make a [Request], [Alloc] its inputs in
// shared memory and fill them, [Request.Call], read the [Output] in place, and
// [Response.Release]. No tensor is copied on the way. [Model.Infer] does all that
// for ordinary slices, with copies.
//
// # Lifetimes
//
// Sending moves a request's tensors to the model: do not touch them afterwards.
// A response's tensors, their shapes included, are yours until you release it.
// Memory that was released serves other calls, or is unmapped.
//
// [Request], [Call] and [Response] are small handles, passed by value. Using one
// after its end is an error or does nothing, and never affects another call.
//
// # Errors
//
// Every error has a gRPC status code, for status.Code to read. A cancelled or
// expired call also matches [context.Canceled] or [context.DeadlineExceeded].
package backend
