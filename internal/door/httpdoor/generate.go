package httpdoor

import (
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/jsontensor"
	"github.com/tensorduct/tensorduct/internal/fault"
)

const eventStream = "text/event-stream; charset=utf-8"

var errBrokenOff = fault.New(codes.Canceled, "the client did not take the whole answer")

// generating returns the handler of a route that takes a flat object, and calls a model of either kind.
// answer returns whether it has answered the client, and the call's failure.
func generating(answer func(*exchange, *door.Call) (answered bool, failure error)) func(*exchange) error {
	return func(x *exchange) error {
		arrived := time.Now()
		r := &door.Request{Model: x.PathValue("model"), Version: x.PathValue("version"), Delivery: door.Streamed, Header: x.Header.Get}
		if err := x.door.CheckOpen(r.Model); err != nil {
			return err
		}
		x.admit(r.Model)
		defer x.leave()
		c, err := x.beginGenerating(r, arrived)
		if err != nil {
			return retryable(err)
		}
		failure := errBrokenOff // stays if the answer panics, to close the connection
		defer func() { c.End(failure) }()
		answered, failure := answer(x, c)
		if answered {
			return nil
		}
		return retryable(failure)
	}
}

func (x *exchange) beginGenerating(r *door.Request, arrived time.Time) (*door.Call, error) {
	if err := x.pass.Enter(x.Context()); err != nil {
		return nil, err
	}
	body, size, err := x.body()
	if err != nil {
		return nil, err
	}
	text, err := x.readText(body, -1, size)
	if err != nil {
		return nil, err
	}
	r.Pass = x.pass
	r.Describe = func(declared *door.Declaration) error { return jsontensor.ParseGenerate(text.decoded, declared, r) }
	return x.door.Begin(x.Context(), r, arrived)
}

// replies reads a call's replies, with the errors that a decoupled model reports between them.
type replies struct {
	call  *door.Call
	ended bool
}

// next returns [io.EOF] after the last reply, or after an error that has ended the call.
func (rs *replies) next() (*door.Reply, error) {
	if rs.ended {
		return nil, io.EOF
	}
	r, err := rs.call.Next()
	rs.ended = err != nil || r.Response.Final()
	if err != nil {
		return nil, err
	}
	err = r.Response.Err()
	if err == nil {
		err = jsontensor.CheckGenerated(r)
	}
	if err != nil {
		r.Release()
		return nil, err
	}
	return r, nil
}

// answerOnce is for the route generate.
func (x *exchange) answerOnce(c *door.Call) (answered bool, failure error) {
	rs := replies{call: c}
	r, err := rs.next()
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return false, errNotOne(c, "none")
	}
	if err != nil {
		return false, err
	}
	defer r.Release()
	another, err := rs.next()
	if err == nil {
		another.Release()
		return false, errNotOne(c, "several")
	}
	if err != io.EOF { //nolint:errorlint // the mark is never wrapped
		return false, err
	}
	body := &replyBody{exchange: x, contentType: "application/json", gathered: x.pass.NewBuffer()}
	if jsontensor.WriteGenerated(body, r) != nil {
		panic(http.ErrAbortHandler) // closes the connection, so that part of an answer cannot pass for the whole
	}
	r.Release()
	return true, body.Close()
}

func errNotOne(c *door.Call, count string) error {
	return fault.New(codes.FailedPrecondition, "generate expects model to produce exactly 1 response, but model %q gave %s; use generate_stream", c.Model, count)
}

// answerWithEvents is for the route generate_stream. The first reply or error decides the status.
func (x *exchange) answerWithEvents(c *door.Call) (answered bool, failure error) {
	rs := replies{call: c}
	x.writer.Header()["Cache-Control"] = []string{"no-cache"}
	for first := true; ; first = false {
		r, err := rs.next()
		ended := err == io.EOF //nolint:errorlint // the mark is never wrapped
		if first && err != nil && !ended {
			x.begin(statusOf(retryable(err)), eventStream)
		} else if first {
			x.begin(http.StatusOK, eventStream)
		}
		if ended {
			return true, failure
		}
		if err != nil {
			failure = err
		}
		if x.sendEvent(r, err) != nil {
			panic(http.ErrAbortHandler) // closes the connection
		}
	}
}

// sendEvent sends a reply, which it releases, or else an error.
func (x *exchange) sendEvent(r *door.Reply, failure error) error {
	controller := http.NewResponseController(x.writer)
	// The time is for each event, since a stream may last for as long as its model likes.
	_ = controller.SetWriteDeadline(time.Now().Add(x.door.TransferTimeout)) // if the connection is closed, writing says so
	err := x.write([]byte("data: "))
	if r != nil {
		defer r.Release()
	}
	if err == nil && r != nil {
		err = jsontensor.WriteGenerated(&replyBody{exchange: x}, r)
	} else if err == nil {
		err = x.write(errorObject(failure.Error()))
	}
	if err == nil {
		err = x.write([]byte("\n\n"))
	}
	if err != nil {
		return err
	}
	x.pass.Client.Sending.Begin()
	defer x.pass.Client.Sending.End()
	return controller.Flush()
}
