package stats

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Outcome is how one request went.
type Outcome struct {
	Code      codes.Code
	Abandoned bool                  // the client had gone, or its deadline had passed
	Busy      time.Duration         // of the model, or 0 if that is unknown
	Config    *tritonpb.ModelConfig // of the model

	// Submitted and Answered are zero if the request did not get so far. The door counts a
	// failure only if Answered is zero: an instance has counted the others.
	Arrived, Submitted, FirstAnswered, Answered time.Time
}

// Reason is why a request failed.
type Reason int

const (
	rejected Reason = iota
	canceled
	inBackend
	other
)

var reasonNames = [...]string{rejected: "REJECTED", canceled: "CANCELED", inBackend: "BACKEND", other: "OTHER"}

// String returns Triton's word for the reason.
func (r Reason) String() string { return reasonNames[r] }

// Failures counts failed requests by [Reason].
type Failures [len(reasonNames)]uint64

func (o *Outcome) reason() Reason {
	switch {
	case o.Abandoned:
		return canceled
	case o.Code == codes.Unavailable || o.Code == codes.ResourceExhausted:
		return rejected
	}
	return other
}
