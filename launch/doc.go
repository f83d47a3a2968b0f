// Package launch starts a model in processes of its own, with no daemon to run.
//
// [Start] takes a Python file, a model's folder or a program, and returns a [backend.Model]. The daemon
// is embedded in the calling program, behind a private socket. It restarts an instance that dies or hangs,
// passes on what instances print, and logs to [slog.Default]. Nothing outlasts the program, even if the
// program is killed.
//
// A Python model needs an interpreter that has NumPy. tensorduct's Python package is embedded too.
package launch
