// Package shm is anonymous shared memory for Linux 5.1 and later.
//
// A [Segment] is a mapped memfd. It has no name, so it is gone with its last
// user, even after kill -9, and its size is sealed, so no process can make
// another's access fault. [Send] and [Receive] pass its descriptor over a Unix
// socket. A [Heap] hands out blocks of segments within a [Budget]; all its
// bookkeeping is private, so a peer can spoil the blocks' contents and nothing
// else.
package shm
