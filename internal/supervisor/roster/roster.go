// Package roster has the words in which the supervisor describes its models: states,
// versions and addresses. The supervisor and the door share these types, so that neither
// imports the other.
package roster

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// State is a model's state, in the words of Triton's repository index. A model that was
// never loaded has the empty state.
type State string

// The states.
const (
	Ready       State = "READY"
	Loading     State = "LOADING"
	Unavailable State = "UNAVAILABLE"
)

// IndependentVersion is the version of a model whose stubs the daemon did not start.
const IndependentVersion = "1"

// Entry is one version of a model, or a model that has never had a version loaded.
type Entry struct {
	Name, Version string
	State         State
	Reason        string
	Loaded        bool
	Restarts      int64
}

// Version describes one version of a model, in one load of the model. The fields do not
// change once the load has succeeded.
type Version struct {
	Model   *repository.Model
	Number  string
	Address string                // a name to call the version by, which no other load has
	Config  *tritonpb.ModelConfig // completed
}

// Address returns the [Version.Address] of a model's version in a numbered load.
func Address(model string, version int64, load int) string {
	// The model's name is cut, so that the address is a valid name however long the model's name is.
	return fmt.Sprintf("%.50s:%d@%d", model, version, load)
}

var versionSuffix = regexp.MustCompile(`:\d+(@\d+)?$`)

// IsAddress reports whether a name has the form of a [Version.Address].
func IsAddress(name string) bool { return strings.Contains(versionSuffix.FindString(name), "@") }

// ModelOf returns the model's own name, given a name with a version, or an address.
func ModelOf(name string) string { return versionSuffix.ReplaceAllString(name, "") }
