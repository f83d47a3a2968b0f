// Package http1 serves HTTP/1.1 with one goroutine for each connection, and no other.
//
// net/http parses the requests, and the handlers are its [http.Handler]. Only its loop over a
// connection's requests is replaced: that loop starts a goroutine and sets timers for every
// request, and the threads which those wake cost more than all the rest of a small call.
//
// A handler sees these differences from [http.Server]:
//
//   - A request's context is its connection's. The context ends when the client hangs up, and
//     not when the handler returns.
//   - A body can be read after the answer has begun.
//   - No header is added but Connection and Transfer-Encoding. An answer with no Content-Length
//     is sent in chunks.
//   - [http.ResponseController] can flush and set deadlines, and nothing else.
package http1
