// Package stub serves a model to backends in other processes on this host.
//
// [Serve] takes the model's declaration and a [Handler]. The handler reads each
// [Input] in place, then makes its outputs: [Alloc] one in shared memory and fill
// it, or [Call.SetOutput] one that exists, which costs no copy if it is an input.
//
// The library holds the model to its declaration and to each call's requested
// outputs. Inputs are validated, and in this host's byte order, before the handler
// runs; outputs that were not requested are dropped. [Call.Wants] lets a handler
// skip the work for them.
//
// Several processes that serve one name are instances of one model.
package stub
