// Package settings holds the options that backends and stubs share, and their defaults.
package settings

import (
	"time"

	"github.com/tensorduct/tensorduct/shm"
)

// Settings starts from [Default].
type Settings struct {
	Socket    string        // empty for the default
	Budget    *shm.Budget   // nil for the process's own
	Spin      time.Duration // how long to poll before sleeping
	WaitLimit time.Duration // how long to wait for a peer or for memory, given no deadline
}

// Default returns the settings with no options.
func Default() Settings {
	// A sleep and its wake-up cost both ends 50 to 150 µs together on a VM.
	return Settings{Spin: 100 * time.Microsecond, WaitLimit: 30 * time.Second}
}
