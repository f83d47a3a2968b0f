// Package controlpb is the generated code of the control channel. Change
// tensorduct_control.proto, then run "make generate".
package controlpb
