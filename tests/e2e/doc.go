// Package e2e tests backends, stubs and the daemon together, through their public
// APIs. The program in peer is the other process.
package e2e
