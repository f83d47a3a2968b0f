// Package python holds the Python package, with its built extension modules, so that the command can
// run the package with any interpreter that has NumPy.
package python

import "embed"

// Files has the package "tensorduct", and in "scripts" what the daemon runs.
//
// The patterns leave out __pycache__, and take in the module that "make module" builds, if there is one.
//
//go:embed tensorduct/*.* tensorduct/*/*.py tensorduct/_loading/*.* scripts/*.py scripts/_tensorduct_launcher/*.py
var Files embed.FS
