// Package jsontensor reads inference requests and writes replies in the protocol's JSON.
// Elements go straight between the text and a tensor's memory, with no tree of values between.
//
// scan.go reads JSON, request.go and reply.go know the protocol's objects, data.go reads and
// writes a tensor's list of elements, and elements.go converts single elements.
package jsontensor
