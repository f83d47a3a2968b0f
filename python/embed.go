// Package python holds the source of the Python package, so that the command can
// run it with any interpreter that has numpy, grpcio and protobuf.
package python

import "embed"

// Files has the folder "tensorduct" at its root.
//
//go:embed tensorduct/*.py tensorduct/*.binpb
var Files embed.FS
