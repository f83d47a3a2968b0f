// Package pool gives tensors their memory, and decides who waits, who overdraws and who
// fails when the budget is used up. docs/guarantees.md explains the rules.
package pool
