package httpdoor

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/door/http1"
	"github.com/tensorduct/tensorduct/internal/door/jsontensor"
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
	door   *door.Door
	pass   *door.Pass // nil unless the body is to be read
}

// admit puts the exchange under the door's limits, until [exchange.leave]. The watch
// times the body from here, so that a wait for memory is not held against the client.
func (x *exchange) admit(model string) {
	conn := http1.ConnOf(x.Request)
	_ = conn.SetReadDeadline(time.Time{}) // if the connection is closed, reading says so
	client := x.door.Watch(conn, func(error) { _ = conn.Close() })
	x.pass = x.door.NewPass(client, model)
}

// withCaller returns the request's context, for a call whose caller is logged.
func (x *exchange) withCaller() context.Context {
	return access.WithCaller(x.Context(), http1.ConnOf(x.Request).RemoteAddr(), x.TLS)
}

func (x *exchange) leave() {
	x.pass.Leave()
	x.pass.Client.Close()
	x.pass = nil
}

// send writes the answer. A client that has gone, or is too slow, loses its connection.
func (x *exchange) send(status int, contentType string, parts ...[]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	x.writer.Header()["Content-Length"] = []string{strconv.Itoa(size)}
	x.begin(status, contentType)
	_ = x.write(parts...) // a connection whose answer is short is closed
}

func (x *exchange) begin(status int, contentType string) {
	x.writer.Header()["Content-Type"] = []string{contentType}
	x.writer.WriteHeader(status)
}

func (x *exchange) write(parts ...[]byte) error {
	for _, part := range parts {
		for piece := range slices.Chunk(part, door.MostPieceBytes) {
			if err := x.writePiece(piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *exchange) writePiece(piece []byte) error {
	if x.pass != nil {
		x.pass.Client.Sending.Begin()
		defer x.pass.Client.Sending.End()
	}
	_, err := x.writer.Write(piece)
	return err
}

// refuse answers at once, and then reads on.
func (x *exchange) refuse(status int, message string) {
	controller := http.NewResponseController(x.writer)
	x.send(status, "application/json", errorObject(message))
	if controller.Flush() != nil {
		return
	}
	_ = controller.SetReadDeadline(time.Now().Add(min(lingerTime, x.door.TransferTimeout)))
	if _, err := io.Copy(io.Discard, x.Body); err != nil {
		panic(http.ErrAbortHandler) // closes the connection, where part of a body is left
	}
}

func (x *exchange) fail(err error) { x.refuse(statusOf(err), err.Error()) }

func statusOf(err error) int { return cmp.Or(httpStatuses[fault.Code(err)], http.StatusBadRequest) }

// retryable gives a shortage that may pass the status on which clients try again.
func retryable(err error) error {
	if door.IsOverload(err) {
		return fault.With(codes.Unavailable, err)
	}
	return err
}

func errorObject(message string) []byte {
	return append(jsontensor.AppendString([]byte(`{"error":`), message), '}')
}
