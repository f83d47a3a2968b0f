// Package compression has the gzip and deflate encodings of both HTTP and gRPC.
package compression

import (
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"sync"
)

// maxInflatedBytes bounds what a small compressed gRPC message can make the daemon hold.
const maxInflatedBytes = 256 << 20

// Encoding is one way to compress. Encoding is safe for concurrent use.
type Encoding struct {
	writers *sync.Pool // a new writer takes a megabyte
	reader  func(io.Reader) (io.Reader, error)
}

// Named returns the encoding with a name, or nil if there is none.
func Named(name string) *Encoding { return encodings[name] }

// Both protocols mean zlib by "deflate".
var encodings = map[string]*Encoding{
	"gzip": {
		&sync.Pool{New: func() any { w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed); return w }},
		func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	},
	"deflate": {
		&sync.Pool{New: func() any { w, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed); return w }},
		func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
	},
}

// Compress returns a writer that must be closed.
func (c *Encoding) Compress(to io.Writer) io.WriteCloser {
	w := pooledWriter{c.writers.Get().(resettable), c.writers}
	w.Reset(to)
	return w
}

// NewReader decompresses with no limit on the size of the result.
func (c *Encoding) NewReader(from io.Reader) (io.Reader, error) { return c.reader(from) }

// Decompress is [Encoding.NewReader] for a gRPC message, and limits the size of the result.
func (c *Encoding) Decompress(from io.Reader) (io.Reader, error) {
	r, err := c.reader(from)
	return Limit(r, maxInflatedBytes, errInflated), err
}

var errInflated = fmt.Errorf("a compressed message may have %d bytes; send a larger one as it is", maxInflatedBytes)

type resettable interface {
	io.WriteCloser
	Reset(io.Writer)
}

type pooledWriter struct {
	resettable
	pool *sync.Pool
}

func (w pooledWriter) Close() error {
	defer w.pool.Put(w.resettable)
	return w.resettable.Close()
}

// Limit returns a reader that fails with the error over once from has given more than sizeBytes.
func Limit(from io.Reader, sizeBytes int64, over error) io.Reader {
	return &limitedReader{from, sizeBytes, over}
}

type limitedReader struct {
	io.Reader
	left int64
	over error
}

func (r *limitedReader) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into[:min(int64(len(into)), r.left+1)])
	r.left -= int64(n)
	if r.left < 0 {
		return 0, r.over
	}
	return n, err
}
