// Package python holds the source of the Python package, so that the command can
// run it with any interpreter that has numpy, grpcio and protobuf.
package python

import "embed"

// Files has the package "tensorduct", and in "scripts" what the daemon runs.
//
//go:embed tensorduct/*.py tensorduct/*.binpb tensorduct/_triton/*.py scripts/*.py scripts/_tensorduct_launcher/*.py
var Files embed.FS
