// Package ringbuf is a ring of variable-length records with one writer and one
// reader, over plain bytes. Records are written and read in place. The bytes may
// be on the heap or shared between processes of either byte order.
//
// Nothing here blocks, allocates or makes a system call: how to wait for a
// record or for room is the user's choice. Each end writes only its own memory,
// so it may map the other's read-only, and checks all that it reads from there:
// a faulty peer causes [ErrCorrupt], never an access outside the ring.
//
// # Format
//
// Two cursors count the bytes ever written (tail) and ever read (head). A
// cursor's place in the data is its value modulo the data's size. A frame starts
// at a multiple of 64 and never wraps:
//
//	offset 0  uint32  length of the record, or 0xFFFFFFFF: skip to the data's start
//	offset 4  uint32  zero
//	offset 8          the record, then unspecified bytes up to a multiple of 64
//
// Cursors and lengths are little-endian on every host.
package ringbuf
