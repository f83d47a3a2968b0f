// Package badpeer tests real Go, Python and C processes against a mock peer that breaks
// the rules. The mock is written from docs/format.md, and uses none of internal/link.
//
// TENSORDUCT_TEST_PYTHON names an interpreter that has NumPy; the default is python3.
// TENSORDUCT_TEST_C picks the C peer's build, as core/tests/build says.
// TENSORDUCT_TEST_CASES and TENSORDUCT_TEST_SEED set the number
// and the seed of the random cases.
package badpeer
