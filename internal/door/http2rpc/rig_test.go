package http2rpc

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testWindowBytes = 64 << 10
	testMaxStreams  = 16
)

// rig is a server whose calls to "/held" go to the test, and whose other calls return their data.
type rig struct {
	*Server
	t       *testing.T
	address string
	held    chan heldCall
}

// heldCall's handler returns what is sent on status.
type heldCall struct {
	*Stream
	status chan error
}

func newRig(t *testing.T, security *tls.Config) *rig {
	r := &rig{t: t, held: make(chan heldCall, 2*testMaxStreams)}
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	r.address = tcp.Addr().String()
	r.Server, err = Serve(new(connections.Table).Listen(tcp), Config{
		Handle: r.handle, TLS: security, WindowBytes: testWindowBytes, MaxStreams: testMaxStreams, GreetingTimeout: testkit.Timeout,
	})
	require.NoError(t, err)
	t.Cleanup(func() { r.Shutdown(t.Context()) })
	return r
}

func (r *rig) handle(st *Stream) error {
	if st.Header(":path") != "/held" {
		return echo(st)
	}
	call := heldCall{st, make(chan error)}
	r.held <- call
	select {
	case status := <-call.status:
		return status
	case <-r.t.Context().Done():
		return nil
	}
}

// echo reads in steps of many sizes, and answers once it has everything.
func echo(st *Stream) error {
	var parts [][]byte
	for size := 1; ; size = size*7%300_007 + 1 {
		part := make([]byte, size)
		n, err := st.Fill(part[:size/2], nil, part[size/2:])
		parts = append(parts, part[:n])
		if err == io.EOF { //nolint:errorlint // the mark is never wrapped
			return st.Send(parts...)
		} else if err != nil {
			return err
		}
	}
}

// peer is a client that sends whatever frames the test says.
type peer struct {
	*http2.Framer
	t     testing.TB
	conn  net.Conn
	batch bytes.Buffer // frames, until flush
	coder *hpack.Encoder
	block bytes.Buffer
}

func newPeer(t testing.TB, conn net.Conn) *peer {
	p := &peer{t: t, conn: conn}
	p.Framer, p.coder = http2.NewFramer(&p.batch, conn), hpack.NewEncoder(&p.block)
	p.ReadMetaHeaders, p.AllowIllegalWrites = hpack.NewDecoder(headerTableBytes, nil), true
	return p
}

func (r *rig) dial(settings ...http2.Setting) *peer {
	conn, err := net.Dial("tcp", r.address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(testkit.Timeout)))
	p := newPeer(r.t, conn)
	p.batch.WriteString(http2.ClientPreface)
	p.must(p.WriteSettings(settings...))
	p.ping()
	return p
}

func (p *peer) must(err error) {
	p.t.Helper()
	require.NoError(p.t, err)
}

func (p *peer) flush() {
	_, err := p.batch.WriteTo(p.conn)
	p.must(err)
}

// begin starts a call. more is names and values, which replace the usual ones.
func (p *peer) begin(id uint32, path string, more ...string) {
	names := []string{":method", ":scheme", ":path", "content-type"}
	values := map[string]string{":method": "POST", ":scheme": "http", ":path": path, "content-type": "application/grpc+proto"}
	for i := 0; i < len(more); i += 2 {
		if values[more[i]] == "" {
			names = append(names, more[i])
		}
		values[more[i]] = more[i+1]
	}
	p.block.Reset()
	for _, name := range names {
		p.must(p.coder.WriteField(hpack.HeaderField{Name: name, Value: values[name]}))
	}
	p.must(p.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: p.block.Bytes(), EndHeaders: true}))
}

// call sends a whole call in one write.
func (p *peer) call(id uint32, path, data string, more ...string) {
	p.begin(id, path, more...)
	p.must(p.WriteData(id, true, []byte(data)))
	p.flush()
}

// await skips to the next frame of a type.
func await[F http2.Frame](p *peer) F {
	p.t.Helper()
	p.flush()
	for {
		frame, err := p.ReadFrame()
		p.must(err)
		if wanted, ok := frame.(F); ok {
			return wanted
		}
	}
}

// ping returns once the server has handled every earlier frame.
func (p *peer) ping() {
	p.t.Helper()
	p.must(p.WritePing(false, [8]byte{1}))
	require.True(p.t, await[*http2.PingFrame](p).IsAck())
}

type answer struct {
	data    string
	code    codes.Code
	message string
}

// answer reads a call's answer, and skips all other frames.
func (p *peer) answer(id uint32) (a answer) {
	p.t.Helper()
	for {
		frame := await[http2.Frame](p)
		if frame.Header().StreamID != id {
			continue
		}
		switch f := frame.(type) {
		case *http2.DataFrame:
			a.data += string(f.Data())
		case *http2.MetaHeadersFrame:
			st := Stream{fields: f.Fields}
			if f.StreamEnded() {
				code, err := strconv.Atoi(st.Header("grpc-status"))
				p.must(err)
				return answer{a.data, codes.Code(code), st.Header("grpc-message")}
			}
		}
	}
}
