package door

import (
	"cmp"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/fault"
)

// lingerTime is how long the rest of a refused request is read. Most clients look
// for an answer only once they have sent everything.
const lingerTime = 5 * time.Second

var httpStatuses = map[codes.Code]int{
	codes.NotFound: http.StatusNotFound, codes.Unavailable: http.StatusServiceUnavailable,
	codes.Unimplemented: http.StatusNotImplemented, codes.Internal: http.StatusInternalServerError,
	codes.DeadlineExceeded: http.StatusGatewayTimeout,
}

// exchange is one HTTP request and its answer.
type exchange struct {
	*http.Request
	writer http.ResponseWriter
	door   *Door
	pass   *pass // nil unless the body is to be read
}

// admit puts the exchange under the door's limits, until [exchange.leave]. The watch
// times the body from here, so that a wait for memory is not held against the client.
func (x *exchange) admit(model string) {
	conn := x.Context().Value(connKey{}).(*connections.Conn)
	_ = conn.SetReadDeadline(time.Time{}) // if the connection is closed, reading says so
	client := x.door.watch.Add(conn, func(error) { _ = conn.Close() })
	x.pass = x.door.newPass(client, model)
}

func (x *exchange) leave() {
	x.pass.leave()
	x.pass.client.Close()
	x.pass = nil
}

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

func (d *Door) errTooLarge() error {
	return invalid("the request is larger than the --http-max-input-size of %d bytes", d.MaxHTTPBytes)
}

// body returns the decompressed body, and its size or -1.
func (x *exchange) body() (body io.Reader, size int64, err error) {
	if x.ContentLength > x.door.MaxHTTPBytes {
		return nil, 0, x.door.errTooLarge()
	}
	body = watchedReader{x.Body, &x.pass.client.Receiving}
	switch name := strings.ToLower(x.Header.Get("Content-Encoding")); {
	case name == "" || name == "identity":
		if x.ContentLength >= 0 {
			return body, x.ContentLength, nil
		}
	case compressions[name].name == "":
		return nil, 0, fault.New(codes.Unimplemented, "Content-Encoding %.50q is not supported, only gzip and deflate", name)
	default:
		if body, err = compressions[name].reader(body); err != nil {
			return nil, 0, invalid("decompressing the body: %w", err)
		}
	}
	return &limitedReader{body, x.door.MaxHTTPBytes, x.door.errTooLarge()}, -1, nil
}

type bodyText struct {
	decoded   []byte
	sizeBytes int64 // as it was sent
}

// gather reads the rest of a body, whose size may be -1. The result lasts until the pass drops its buffers.
func (x *exchange) gather(body io.Reader, size int64) ([]byte, error) {
	data, err := x.pass.gather(x.Context(), body, size)
	if fault.Code(err) == codes.Internal {
		return nil, invalid("reading the body: %w", err)
	}
	return data, err
}

// readText reads size bytes, or if that is -1, all of a body whose size may be known.
func (x *exchange) readText(body io.Reader, size, bodySize int64) (bodyText, error) {
	most := int64(math.MaxInt64)
	if size >= 0 {
		most, bodySize = size, size
	}
	sent := &io.LimitedReader{R: body, N: most}
	decoded, err := x.gather(transform.NewReader(sent, unicode.BOMOverride(transform.Nop)), bodySize)
	if err == nil && size >= 0 && sent.N > 0 {
		err = invalid("reading the body: %w", io.ErrUnexpectedEOF)
	}
	return bodyText{decoded, most - sent.N}, err
}

// acceptedEncoding returns "gzip", "deflate" or "".
func (x *exchange) acceptedEncoding() (best string) {
	bestWeight := 0.0
	for entry := range strings.SplitSeq(x.Header.Get("Accept-Encoding"), ",") {
		name, q, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(entry, " ", "")), ";q=")
		if name == "gzip" || name == "deflate" || name == "identity" {
			if weight, _ := strconv.ParseFloat(cmp.Or(q, "1"), 64); weight > bestWeight {
				best, bestWeight = strings.TrimPrefix(name, "identity"), weight
			}
		}
	}
	return best
}

// send writes the answer. A client that has gone, or is too slow, loses its connection.
func (x *exchange) send(status int, contentType string, parts ...[]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	x.writer.Header()["Content-Length"] = []string{strconv.Itoa(size)}
	x.begin(status, contentType)
	_ = x.write(parts...) // net/http closes a connection whose answer is short
}

func (x *exchange) begin(status int, contentType string) {
	_ = http.NewResponseController(x.writer).SetWriteDeadline(time.Now().Add(x.door.TransferTimeout))
	header := x.writer.Header()
	header["Content-Type"], header["Date"] = []string{contentType}, nil
	x.writer.WriteHeader(status)
}

func (x *exchange) write(parts ...[]byte) error {
	for _, part := range parts {
		for piece := range slices.Chunk(part, mostPieceBytes) {
			if err := x.writePiece(piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *exchange) writePiece(piece []byte) error {
	if x.pass != nil {
		x.pass.client.Sending.Begin()
		defer x.pass.client.Sending.End()
	}
	_, err := x.writer.Write(piece)
	return err
}

// refuse answers at once, and then reads on.
func (x *exchange) refuse(status int, message string) {
	controller := http.NewResponseController(x.writer)
	_ = controller.EnableFullDuplex()
	x.send(status, "application/json", append(appendString([]byte(`{"error":`), message), '}'))
	if controller.Flush() != nil {
		return
	}
	_ = controller.SetReadDeadline(time.Now().Add(min(lingerTime, x.door.TransferTimeout)))
	if _, err := io.Copy(io.Discard, x.Body); err != nil {
		panic(http.ErrAbortHandler) // closes the connection, which has part of a body left in it
	}
}

func (x *exchange) fail(err error) {
	x.refuse(cmp.Or(httpStatuses[fault.Code(err)], http.StatusBadRequest), err.Error())
}
