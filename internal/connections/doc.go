// Package connections runs the TCP connections of the doors.
//
// A [Table] keeps the connections within the process's limit on descriptors: when descriptors
// run short, the connection that has been idle longest is closed. A [Server] gives each
// connection a [Session], which speaks a protocol.
//
// Waking a second thread costs more than all of a small request's own work, and Go wakes one
// whenever a goroutine is started or unblocked, a timer is set, or an ordinary system call is
// made after a pause. So a [Conn] reads and writes with none of those, and the server's one
// lookout watches a socket while the socket's own goroutine is busy with a request.
package connections
