// Package core tests the C library, through the programs of core/tests, against Go peers.
// TENSORDUCT_TEST_C picks their build, as core/tests/build says.
package core
