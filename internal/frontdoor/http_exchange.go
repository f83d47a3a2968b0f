package frontdoor

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc/codes"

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
}

func (d *Door) errTooLarge() error {
	return invalid("the request is larger than the --http-max-input-size of %d bytes", d.MaxHTTPBytes)
}

// body returns the decompressed body, and its size or -1.
func (x *exchange) body() (body io.Reader, size int64, err error) {
	if x.ContentLength > x.door.MaxHTTPBytes {
		return nil, 0, x.door.errTooLarge()
	}
	switch name := strings.ToLower(x.Header.Get("Content-Encoding")); {
	case name == "" || name == "identity":
		if body = x.Body; x.ContentLength >= 0 {
			return body, x.ContentLength, nil
		}
	case compressions[name].name == "":
		return nil, 0, fault.New(codes.Unimplemented, "Content-Encoding %.50q is not supported, only gzip and deflate", name)
	default:
		if body, err = compressions[name].reader(x.Body); err != nil {
			return nil, 0, invalid("decompressing the body: %w", err)
		}
	}
	return &limitedReader{body, x.door.MaxHTTPBytes, x.door.errTooLarge()}, -1, nil
}

type bodyText struct {
	decoded   []byte
	sizeBytes int64 // as it was sent
}

// readText reads size bytes, or if that is -1, all of a body whose size may be known.
func readText(body io.Reader, size, bodySize int64) (bodyText, error) {
	if size >= 0 {
		body, bodySize = io.LimitReader(body, size), size
	}
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(bodySize, 0), 1<<20)+bytes.MinRead))
	n, err := buffer.ReadFrom(body)
	if err == nil && n < size {
		err = io.ErrUnexpectedEOF
	}
	var decoded []byte
	if err == nil {
		decoded, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), buffer.Bytes())
	}
	if err != nil {
		return bodyText{}, invalid("reading the body: %w", err)
	}
	return bodyText{decoded, n}, nil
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
func (x *exchange) send(status int, contentType, encoding string, parts ...[]byte) {
	_ = http.NewResponseController(x.writer).SetWriteDeadline(time.Now().Add(x.door.TransferTimeout))
	header := x.writer.Header()
	if encoding != "" {
		var compressed bytes.Buffer
		compressor, _ := compressions[encoding].Compress(&compressed)
		for _, part := range parts {
			_, _ = compressor.Write(part) // a buffer takes everything
		}
		_ = compressor.Close()
		header["Content-Encoding"], parts = []string{encoding}, [][]byte{compressed.Bytes()}
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	header["Content-Type"], header["Content-Length"], header["Date"] = []string{contentType}, []string{strconv.Itoa(size)}, nil
	x.writer.WriteHeader(status)
	for _, part := range parts {
		_, _ = x.writer.Write(part)
	}
}

// refuse answers at once, and then reads on.
func (x *exchange) refuse(status int, message string) {
	controller := http.NewResponseController(x.writer)
	_ = controller.EnableFullDuplex()
	x.send(status, "application/json", "", append(appendString([]byte(`{"error":`), message), '}'))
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
