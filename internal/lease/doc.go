// Package lease says who holds shared memory, and who may write to it.
//
// A [Buffer] is a range of shared memory, with a count of its holders. Three things hold
// buffers: the [Tensors] of a call or a reply, a [Kept] tensor, and a [Lease] in the [Table]
// of a link that has lent the range to its peer. After the last holder, the buffer goes back
// to its heap, or to the process that lent it.
package lease
