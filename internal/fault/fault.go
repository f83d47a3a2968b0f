// Package fault makes the errors that calls fail with. Each has a gRPC status
// code, reads as a plain message, and keeps its cause for errors.Is.
package fault

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type fault struct {
	code codes.Code
	error
}

func (f *fault) GRPCStatus() *status.Status { return status.New(f.code, f.Error()) }

func (f *fault) Unwrap() error { return f.error }

// Is lets a cancellation match its context error even after crossing a link.
func (f *fault) Is(target error) bool {
	return f.code == codes.Canceled && target == context.Canceled ||
		f.code == codes.DeadlineExceeded && target == context.DeadlineExceeded
}

// reworded is an error under another message.
type reworded struct {
	message string
	cause   error
}

func (r reworded) Error() string { return r.message }

func (r reworded) Unwrap() error { return r.cause }

// New is fmt.Errorf with a status code.
func New(code codes.Code, format string, args ...any) error {
	return &fault{code, fmt.Errorf(format, args...)}
}

// With gives err a status code, unless it is nil.
func With(code codes.Code, err error) error {
	if err == nil {
		return nil
	}
	return &fault{code, err}
}

// Reword gives an error another message, and keeps its code and cause.
func Reword(err error, message string) error { return &fault{Code(err), reworded{message, err}} }

// Code returns the status code that err or its cause has, or else Internal.
func Code(err error) codes.Code {
	switch s, ok := status.FromError(err); {
	case err == nil:
		return codes.OK
	case ok && s.Code() != codes.OK:
		return s.Code()
	case errors.Is(err, context.Canceled):
		return codes.Canceled
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	}
	return codes.Internal
}

// From gives any error but nil its [Code], and drops the "rpc error: code =" that
// gRPC puts before a message.
func From(err error) error {
	if err == nil {
		return nil
	}
	if s, ok := err.(interface{ GRPCStatus() *status.Status }); ok {
		if _, ours := err.(*fault); !ours { //nolint:errorlint // only the outermost error matters
			return &fault{Code(err), reworded{s.GRPCStatus().Message(), err}}
		}
	}
	return &fault{Code(err), err}
}
