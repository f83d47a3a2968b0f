package door

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/tensor"
)

// ErrStopping refuses a request that arrives while the daemon stops.
var ErrStopping = fault.New(codes.Unavailable, "the daemon is stopping")

// Invalid returns an error that is the client's fault.
func Invalid(format string, args ...any) error {
	return fault.New(codes.InvalidArgument, format, args...)
}

// About names the tensor that an error is about. An error with no code becomes the client's fault.
func About(name string, err error) error {
	code := fault.Code(err)
	if code == codes.Internal {
		code = codes.InvalidArgument
	}
	return fault.New(code, "tensor %.255q: %w", name, err)
}

// OutOfRange is the error for an element whose value does not fit the tensor's datatype.
func OutOfRange(index int, value string, dataType tensor.DataType) error {
	return fmt.Errorf("element %d is %.50s, which is out of range for %s", index, value, dataType)
}

// ValidText makes text from a file system or a process fit for a protobuf string.
func ValidText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// lastingLimits are the words of the library's RESOURCE_EXHAUSTED errors that no retry cures.
// An error from a stub arrives as only a code and a text.
var lastingLimits = []string{"can never fit", "the tensor headers and parameters take", "brings the parameters to"}

// IsOverload reports whether an error is a shortage that may pass.
func IsOverload(err error) bool {
	return fault.Code(err) == codes.ResourceExhausted &&
		!slices.ContainsFunc(lastingLimits, func(words string) bool { return strings.Contains(err.Error(), words) })
}
