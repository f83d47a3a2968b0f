// Package release says which build this is.
package release

import "runtime/debug"

// Version returns the module's version, which Go derives from the commit.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
