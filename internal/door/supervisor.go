package door

import (
	"context"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
)

// Supervisor runs the models of the daemon's repositories. The methods are called
// concurrently, and the gRPC codes of their errors reach the clients.
type Supervisor interface {
	// Hold returns a version of a model, or the newest version if number is empty. After the
	// code NotFound, the door looks for an independent model of that name.
	Hold(name, number string) (Version, error)
	// Index lists the models that are or were loaded, by name. The caller may change the list.
	Index() []roster.Entry
	// Available lists the models in the repositories, loaded or not.
	Available() ([]string, error)
	// NotReady says why the daemon as a whole is not ready, or returns "".
	NotReady() string
	// HasLiveSequences reports whether any model has a sequence that has neither ended nor expired.
	HasLiveSequences() bool
	// Load loads a model, or loads the model again.
	Load(ctx context.Context, name string, override repository.Override) error
	// Unload unloads a model and, with dependents, the steps that were loaded for the model.
	Unload(ctx context.Context, name string, dependents bool) error
}

// Version is a version of a supervised model. The version's processes outlast a reload or an
// unload until every [Supervisor.Hold] of the version has had its Release.
type Version interface {
	// Describe returns what the version is.
	Describe() *roster.Version
	// Ready reports whether the version passes a health check. Ready may wait for the model.
	Ready() bool
	// Life ends when the version's processes are told to stop.
	Life() context.Context
	// Release ends one hold.
	Release()
}
