package door

import (
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"sync"

	"google.golang.org/grpc/encoding"
)

// maxInflatedBytes bounds what a small compressed gRPC message can make the daemon hold.
const maxInflatedBytes = 256 << 20

// compression is an encoding, for both doors. It implements [encoding.Compressor].
type compression struct {
	name    string
	writers *sync.Pool // a new one takes a megabyte
	reader  func(io.Reader) (io.Reader, error)
}

// Both protocols mean zlib by "deflate".
var compressions = map[string]compression{
	"gzip": {
		"gzip", &sync.Pool{New: func() any { w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed); return w }},
		func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	},
	"deflate": {
		"deflate", &sync.Pool{New: func() any { w, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed); return w }},
		func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
	},
}

func init() {
	for _, c := range compressions {
		encoding.RegisterCompressor(c)
	}
}

func (c compression) Name() string { return c.name }

func (c compression) Compress(to io.Writer) (io.WriteCloser, error) {
	w := pooledWriter{c.writers.Get().(resettable), c.writers}
	w.Reset(to)
	return w, nil
}

func (c compression) Decompress(from io.Reader) (io.Reader, error) {
	r, err := c.reader(from)
	return &limitedReader{r, maxInflatedBytes, errInflated}, err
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

// limitedReader fails with its own error past a size.
type limitedReader struct {
	io.Reader
	left int64
	over error
}

func (r *limitedReader) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into[:min(int64(len(into)), r.left+1)])
	if r.left -= int64(n); r.left < 0 {
		return 0, r.over
	}
	return n, err
}
