package stats

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
)

// Outcome is how one request went.
type Outcome struct {
	Code         codes.Code
	Abandoned    bool  // the client had gone, or its deadline had passed
	Rows         int64 // of the request's batch
	MaxBatchRows int64 // the model's max_batch_size
	Timing       backend.Timing

	// Submitted and Answered are zero if the request did not get so far.
	Arrived, Submitted, Answered time.Time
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
