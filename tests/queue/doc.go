// Package queue tests a model's one queue, its sequences and its statistics, with instances in
// processes of their own. A test holds a handler at a gate, which is a file, and so needs no timing.
package queue
