// Package control is the control channel: the daemon's [Server], which knows the
// models and introduces backends to stubs, and a [Client] for it. No tensor
// passes through here.
//
// Most programs need only the backend and stub packages. Use this one to embed a
// daemon, or to ask one for its status.
package control
