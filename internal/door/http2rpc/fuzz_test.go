package http2rpc

import (
	"bytes"
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Whatever follows the preface, the server sends only well-formed frames, ends the connection once
// the client has, and is left with no handler: the rig's shutdown would wait for one.
func FuzzAnyFramesEndCleanly(f *testing.F) {
	p := newPeer(f, nil)
	p.must(p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 3}, http2.Setting{ID: http2.SettingHeaderTableSize}))
	p.begin(1, "/echo", "grpc-timeout", "5S")
	p.must(p.WriteDataPadded(1, false, []byte("data"), make([]byte, 3)))
	p.begin(3, "/echo")
	p.must(p.WriteData(1, true, []byte("more")))
	p.must(p.WriteWindowUpdate(1, 100))
	p.must(p.WritePriority(3, http2.PriorityParam{}))
	p.must(p.WriteRSTStream(3, http2.ErrCodeCancel))
	p.must(p.WritePing(false, [8]byte{}))
	for _, cut := range []int{0, 1, 30, 60} {
		f.Add(bytes.Clone(p.batch.Bytes()[:p.batch.Len()-cut]))
	}
	f.Fuzz(func(t *testing.T, frames []byte) {
		p := newRig(t, nil).dial()
		_, _ = p.conn.Write(frames) // the server may refuse before the end
		_ = p.conn.(*net.TCPConn).CloseWrite()
		answer, err := io.ReadAll(p.conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		in := http2.NewFramer(nil, bytes.NewReader(answer))
		in.ReadMetaHeaders = hpack.NewDecoder(headerTableBytes, nil)
		for err = nil; err == nil; {
			_, err = in.ReadFrame()
		}
		require.Contains(t, []error{io.EOF, io.ErrUnexpectedEOF}, err)
	})
}
