// Package core tests the C library, through the programs of core/tests, against Go peers.
package core
