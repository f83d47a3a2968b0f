// Package link joins the bytes of package wire, the memory of package lease and the waiting of
// package poll to a socket and a pair of rings. docs/format.md specifies what a link does.
//
// Sending on a [Link] never blocks. All links of an [Endpoint] are read by whichever
// goroutine is waiting in the endpoint's poller.
//
// A peer may write anything, at any time, to the memory that it can write. So a
// record is copied before it is checked, and a reference is checked against the
// mapping that it names. A record that breaks the format ends the link; a record that
// is well formed but holds a wrong tensor fails its call alone.
//
// Locks are taken in this order: the endpoint's, a kept tensor's, Link.tx, the heap's. No
// goroutine holds the locks of two endpoints, or of two links.
package link
