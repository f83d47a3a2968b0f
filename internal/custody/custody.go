// Package custody is how the control channel tells a supervisor, in the same process,
// about the stubs that it has started.
package custody

import "os"

// Supervisor starts stubs.
type Supervisor interface {
	// Admit is asked about every process that registers. It returns nil for one that
	// it did not start. The counters segment is only lent.
	Admit(pid int, model string, counters *os.File) (Ward, error)
	// Attach hands over the function to call, with no lock held, after wards' names or readiness have changed.
	Attach(relist func())
	// Independent reports whether a model has instances that it did not start. It must not wait.
	Independent(model string, listed bool)
	// NotReady says why the daemon as a whole is not ready, or returns "".
	NotReady() string
}

// Ward is a supervised stub. Its methods must not wait.
type Ward interface {
	// Names lists what backends may call it by. Status shows it under the first.
	Names() []string
	// Title is its "name:version", under which its statistics are summed.
	Title() string
	// Successor is the title of the version that a reload has put in its place, or "".
	Successor() string
	// Listed reports that it has joined or left the daemon's list.
	Listed(bool)
	// Ready reports whether health checks of its model should pass. Calls reach it either way.
	Ready() bool
	// Linked takes over a copy of the stub's end of a new link. While that is open the
	// backend does not see the stub's death, so it can be told the cause instead.
	Linked(socket *os.File)
}
