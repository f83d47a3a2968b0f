// Package link is what the two ends of a backend-stub pair share: the handshake,
// the records in the rings, leases on tensors, and sleeping and waking.
// docs/format.md specifies all of it.
//
// A [Link] sends from any goroutine and never blocks. All links of one endpoint
// belong to a [Poller], and are read by whichever goroutine is waiting in it.
//
// A peer may write anything, at any time, to the memory that it can write. So a
// record is copied before it is checked, and a reference is checked against the
// mapping that it names. A record that breaks the format ends the link; one that
// is well formed but holds a wrong tensor fails its call alone.
//
// Locks are taken in this order: Poller.mu, the endpoint's own, Link.tx, the heap's.
package link
