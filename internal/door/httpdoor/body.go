package httpdoor

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/compression"
	"github.com/tensorduct/tensorduct/internal/fault"
)

// watchedReader tells the watch when the door waits for the client.
type watchedReader struct {
	io.Reader
	transfer *admission.Transfer
}

func (r watchedReader) Read(into []byte) (int, error) {
	r.transfer.Begin()
	defer r.transfer.End()
	return r.Reader.Read(into)
}

func (x *exchange) errTooLarge() error {
	return door.Invalid("the request is larger than the --http-max-input-size of %d bytes", x.door.MaxHTTPBytes)
}

// body returns the decompressed body, and the body's size or -1.
func (x *exchange) body() (body io.Reader, size int64, err error) {
	if x.ContentLength > x.door.MaxHTTPBytes {
		return nil, 0, x.errTooLarge()
	}
	body = watchedReader{x.Body, &x.pass.Client.Receiving}
	switch name := strings.ToLower(x.Header.Get("Content-Encoding")); {
	case name == "" || name == "identity":
		if x.ContentLength >= 0 {
			return body, x.ContentLength, nil
		}
	case compression.Named(name) == nil:
		return nil, 0, fault.New(codes.Unimplemented, "Content-Encoding %.50q is not supported, only gzip and deflate", name)
	default:
		body, err = compression.Named(name).NewReader(body)
		if err != nil {
			return nil, 0, door.Invalid("decompressing the body: %w", err)
		}
	}
	return compression.Limit(body, x.door.MaxHTTPBytes, x.errTooLarge()), -1, nil
}

type bodyText struct {
	decoded   []byte
	sizeBytes int64 // as the client sent the text
}

// gather reads the rest of a body, whose size may be -1. The result lasts until the pass drops its buffers.
func (x *exchange) gather(body io.Reader, size int64) ([]byte, error) {
	data, err := x.pass.Gather(x.Context(), body, size)
	if fault.Code(err) == codes.Internal {
		return nil, door.Invalid("reading the body: %w", err)
	}
	return data, err
}

// readText reads size bytes of text. If size is -1, the text is all of the body, whose bodySize may be -1 too.
func (x *exchange) readText(body io.Reader, size, bodySize int64) (bodyText, error) {
	most := int64(math.MaxInt64)
	if size >= 0 {
		most, bodySize = size, size
	}
	sent := &io.LimitedReader{R: body, N: most}
	decoded, err := x.gather(&markedText{source: sent}, bodySize)
	if err == nil && size >= 0 && sent.N > 0 {
		err = door.Invalid("reading the body: %w", io.ErrUnexpectedEOF)
	}
	return bodyText{decoded, most - sent.N}, err
}

// markedText reads text as UTF-8, if the text begins with a byte order mark. A decoder's buffers
// would be most of what a small request allocates, so other text gets no decoder.
type markedText struct {
	source io.Reader
	begun  bool
}

func (t *markedText) Read(into []byte) (int, error) {
	n, err := t.source.Read(into)
	if t.begun || n == 0 {
		return n, err
	}
	t.begun = true
	if mayBeMark := into[0] >= 0xef; !mayBeMark || err != nil && err != io.EOF {
		return n, err
	}
	whole := io.MultiReader(bytes.NewReader(bytes.Clone(into[:n])), t.source)
	t.source = transform.NewReader(whole, unicode.BOMOverride(transform.Nop))
	return t.source.Read(into)
}

// readJSON leaves value unchanged if the body is empty.
func (x *exchange) readJSON(value any) error {
	x.admit("")
	defer x.leave()
	body, size, err := x.body()
	if err != nil {
		return err
	}
	text, err := x.readText(body, -1, size)
	if len(text.decoded) > door.MostPieceBytes {
		x.door.NoteLarge()
	}
	if err != nil || len(bytes.TrimSpace(text.decoded)) == 0 {
		return err
	} else if err := json.Unmarshal(text.decoded, value); err != nil {
		return door.Invalid("the request's JSON: %w", err)
	}
	return nil
}
