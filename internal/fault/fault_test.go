package fault

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestFaultHasCodeMessageAndCause(t *testing.T) {
	err := New(codes.NotFound, "tensor %q: %w", "x", io.EOF)
	assert.EqualError(t, err, `tensor "x": EOF`)
	assert.ErrorIs(t, err, io.EOF)
	assert.Equal(t, codes.NotFound, status.Code(err))
	assert.Equal(t, `tensor "x": EOF`, status.Convert(err).Message())
	assert.Equal(t, codes.Aborted, Code(With(codes.Aborted, err)))
}

func TestNilStaysNil(t *testing.T) {
	assert.NoError(t, With(codes.Internal, nil))
	assert.NoError(t, From(nil))
	assert.Equal(t, codes.OK, Code(nil))
}

func TestCodesMatchContextErrors(t *testing.T) {
	assert.ErrorIs(t, New(codes.Canceled, "gone"), context.Canceled)
	assert.ErrorIs(t, New(codes.DeadlineExceeded, "late"), context.DeadlineExceeded)
	assert.NotErrorIs(t, New(codes.DeadlineExceeded, "late"), context.Canceled)
}

func TestFrom(t *testing.T) {
	for _, c := range []struct {
		err     error
		code    codes.Code
		message string
	}{
		{io.EOF, codes.Internal, "EOF"},
		{context.Canceled, codes.Canceled, "context canceled"},
		{fmt.Errorf("a: %w", context.DeadlineExceeded), codes.DeadlineExceeded, "a: context deadline exceeded"},
		{status.Error(codes.NotFound, "no such model"), codes.NotFound, "no such model"},
		{fmt.Errorf("a: %w", New(codes.Aborted, "b")), codes.Aborted, "a: b"},
		{New(codes.OK, "an error is never OK"), codes.Internal, "an error is never OK"},
	} {
		err := From(c.err)
		assert.Equal(t, c.code, Code(c.err))
		assert.Equal(t, c.code, status.Code(err))
		assert.EqualError(t, err, c.message)
		assert.ErrorIs(t, err, c.err)
	}
}
