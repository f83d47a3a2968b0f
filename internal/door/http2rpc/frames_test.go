package http2rpc

import (
	"context"
	"io"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

func (c heldCall) isHosted() bool {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	return c.session.hosted == c.Stream
}

func TestAConnectionIsReadWhileItsReaderRunsACall(t *testing.T) {
	r := newRig(t, nil)
	p := r.dial()
	p.call(1, "/held", "")
	held := <-r.held
	require.True(t, held.isHosted())
	p.call(3, "/echo", "second")
	assert.Equal(t, answer{data: "second"}, p.answer(3))
	held.status <- fault.New(codes.NotFound, " 100%% é\n")
	assert.Equal(t, answer{code: codes.NotFound, message: "%20100%25 %C3%A9%0A"}, p.answer(1))
	p.call(5, "/echo", "third")
	assert.Equal(t, answer{data: "third"}, p.answer(5))
}

func TestACallEndsWithAResetItsConnectionOrItsDeadline(t *testing.T) {
	r := newRig(t, nil)
	for _, leave := range []func(*peer){
		func(p *peer) { p.must(p.WriteRSTStream(1, http2.ErrCodeCancel)); p.flush() },
		func(p *peer) { p.must(p.conn.Close()) },
	} {
		p := r.dial()
		p.call(1, "/held", "")
		held := <-r.held
		leave(p)
		<-held.Context().Done()
		assert.Equal(t, codes.Canceled, fault.Code(held.Send([]byte("late"))))
	}
	p := r.dial()
	p.begin(1, "/held", "grpc-timeout", "1m")
	assert.Equal(t, codes.DeadlineExceeded, p.answer(1).code)
	assert.ErrorIs(t, (<-r.held).Context().Err(), context.DeadlineExceeded)
}

func TestAClientMaySendOnlyAWindowAheadOfItsHandler(t *testing.T) {
	r := newRig(t, nil)
	p := r.dial()
	p.begin(1, "/held")
	p.must(p.WriteData(1, false, make([]byte, testWindowBytes)))
	p.ping()
	held := <-r.held
	n, err := held.Fill(make([]byte, testWindowBytes/2))
	require.NoError(t, err)
	assert.EqualValues(t, n, await[*http2.WindowUpdateFrame](p).Increment)
	p.must(p.WriteData(1, false, make([]byte, n+1)))
	assert.Equal(t, http2.ErrCodeFlowControl, await[*http2.RSTStreamFrame](p).ErrCode)
	<-held.Context().Done()
}

func TestPaddingIsSkippedAndItsCreditComesBack(t *testing.T) {
	p := newRig(t, nil).dial()
	p.begin(1, "/echo")
	const frames = testWindowBytes / 4 / 256
	for range frames {
		p.must(p.WriteDataPadded(1, false, []byte("a"), make([]byte, 255)))
	}
	assert.EqualValues(t, 1, await[*http2.WindowUpdateFrame](p).StreamID)
	p.must(p.WriteData(1, true, nil))
	assert.Equal(t, answer{data: strings.Repeat("a", frames)}, p.answer(1))
}

func TestAnAnswerKeepsToTheClientsWindowAsThatChanges(t *testing.T) {
	p := newRig(t, nil).dial(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 2})
	p.call(1, "/echo", "abcdefgh")
	assert.Equal(t, "ab", string(await[*http2.DataFrame](p).Data()))
	p.must(p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1}))
	p.must(p.WriteWindowUpdate(1, 4))
	assert.Equal(t, "cde", string(await[*http2.DataFrame](p).Data()))
	p.must(p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 100}))
	assert.Equal(t, answer{data: "fgh"}, p.answer(1))
}

func TestACallCanBeEndedWhileItsClientReadsNothing(t *testing.T) {
	r := newRig(t, nil)
	p := r.dial(http2.Setting{ID: http2.SettingInitialWindowSize, Val: math.MaxInt32})
	p.must(p.WriteWindowUpdate(0, 1<<30))
	p.call(1, "/held", "")
	held := <-r.held
	var sending sync.WaitGroup
	sending.Go(func() {
		for data := make([]byte, 1<<20); held.Send(data) == nil; {
			continue
		}
	})
	s := held.session
	testkit.Eventually(t, "the socket is full", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		assert.Less(t, s.backlogBytes(), mostBacklogBytes/2)
		return len(s.blocked) > 0
	})
	held.End(fault.New(codes.Unavailable, "too slow"))
	sending.Wait()
	p.call(3, "/echo", "next")
	assert.Equal(t, "too slow", p.answer(1).message)
	assert.Equal(t, answer{data: "next"}, p.answer(3))
}

func TestResetCallsCountUntilTheirHandlersReturn(t *testing.T) {
	r := newRig(t, nil)
	p, id := r.dial(), uint32(1)
	for ; id < 2*testMaxStreams; id += 2 {
		p.begin(id, "/held")
		p.must(p.WriteRSTStream(id, http2.ErrCodeCancel))
	}
	p.begin(id, "/held")
	refusal := await[*http2.RSTStreamFrame](p)
	assert.Equal(t, id, refusal.StreamID)
	assert.Equal(t, http2.ErrCodeRefusedStream, refusal.ErrCode)
}

func TestAClientThatPingsAndNeverReadsIsHeldBack(t *testing.T) {
	r := newRig(t, nil)
	p := r.dial()
	p.begin(1, "/held")
	p.ping()
	s := (<-r.held).session
	for range 1 << 16 {
		p.must(p.WritePing(false, [8]byte{}))
	}
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for err := error(nil); err == nil; {
			_, err = p.conn.Write(p.batch.Bytes())
		}
	})
	backlogBytes := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.backlogBytes()
	}
	testkit.Eventually(t, "the backlog is full", func() bool { return backlogBytes() > mostBacklogBytes })
	other := r.dial()
	for range 100 {
		other.ping()
		require.LessOrEqual(t, backlogBytes(), mostBacklogBytes+readBufferBytes)
	}
	p.must(p.conn.Close())
	pinging.Wait()
}

func TestHeadersThatGoOnWithoutEndEndTheConnection(t *testing.T) {
	p := newRig(t, nil).dial()
	p.must(p.coder.WriteField(hpack.HeaderField{Name: "a", Value: strings.Repeat("b", 1000), Sensitive: true}))
	p.must(p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: p.block.Bytes()}))
	for range mostHeaderBytes/1000 + 2 {
		p.must(p.WriteContinuation(1, false, p.block.Bytes()))
	}
	assert.Equal(t, http2.ErrCodeProtocol, await[*http2.GoAwayFrame](p).ErrCode)
}

func TestARequestThatIsNoCallIsRefusedAlone(t *testing.T) {
	p, id := newRig(t, nil).dial(), uint32(1)
	long := strings.Repeat("a", mostHeaderBytes/2)
	for cause, headers := range map[string][]string{
		"content-type": {"content-type", "text/plain"},
		"POST":         {":method", "GET"},
		"grpc-timeout": {"grpc-timeout", "123456789S"},
		"headers take": {"first", long, "second", long},
	} {
		p.call(id, "/echo", "data", headers...)
		assert.Contains(t, p.answer(id).message, cause)
		id += 2
	}
	p.call(id, "/echo", "data", "grpc-timeout", "99999999H")
	assert.Equal(t, answer{data: "data"}, p.answer(id))
}

func TestABrokenRuleEndsTheConnectionWithItsCode(t *testing.T) {
	r := newRig(t, nil)
	for name, broken := range map[string]struct {
		code http2.ErrCode
		send func(*peer)
	}{
		"data on no stream":   {http2.ErrCodeProtocol, func(p *peer) { p.must(p.WriteData(0, false, nil)) }},
		"data before headers": {http2.ErrCodeProtocol, func(p *peer) { p.must(p.WriteData(1, false, nil)) }},
		"an even stream":      {http2.ErrCodeProtocol, func(p *peer) { p.begin(2, "/echo") }},
		"an older stream":     {http2.ErrCodeProtocol, func(p *peer) { p.begin(3, "/echo"); p.begin(1, "/echo") }},
		"too much padding": {http2.ErrCodeProtocol, func(p *peer) {
			p.begin(1, "/echo")
			p.must(p.WriteRawFrame(http2.FrameData, http2.FlagDataPadded, 1, []byte{9, 0}))
		}},
		"a push": {http2.ErrCodeProtocol, func(p *peer) {
			p.must(p.WritePushPromise(http2.PushPromiseParam{StreamID: 1, PromiseID: 2, EndHeaders: true}))
		}},
		"a frame within headers": {http2.ErrCodeProtocol, func(p *peer) {
			p.must(p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1}))
			p.must(p.WritePing(false, [8]byte{}))
		}},
		"a stray continuation":   {http2.ErrCodeProtocol, func(p *peer) { p.must(p.WriteContinuation(1, true, nil)) }},
		"a reset before headers": {http2.ErrCodeProtocol, func(p *peer) { p.must(p.WriteRSTStream(1, http2.ErrCodeCancel)) }},
		"credit before headers":  {http2.ErrCodeProtocol, func(p *peer) { p.must(p.WriteWindowUpdate(1, 1)) }},
		"no credit":              {http2.ErrCodeProtocol, func(p *peer) { p.must(p.WriteWindowUpdate(0, 0)) }},
		"a short ping":           {http2.ErrCodeFrameSize, func(p *peer) { p.must(p.WriteRawFrame(http2.FramePing, 0, 0, []byte{1})) }},
		"too many settings":      {http2.ErrCodeEnhanceYourCalm, func(p *peer) { p.must(p.WriteSettings(make([]http2.Setting, mostSettings+1)...)) }},
		"a frame size of 0":      {http2.ErrCodeProtocol, func(p *peer) { p.must(p.WriteSettings(http2.Setting{ID: http2.SettingMaxFrameSize})) }},
		"too wide a window":      {http2.ErrCodeFlowControl, func(p *peer) { p.must(p.WriteWindowUpdate(0, math.MaxInt32)) }},
		"too large a frame":      {http2.ErrCodeFrameSize, func(p *peer) { p.batch.WriteString("\xff\xff\xff\x00\x00\x00\x00\x00\x01") }},
		"undecodable headers": {http2.ErrCodeCompression, func(p *peer) {
			p.must(p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0xfe}, EndHeaders: true}))
		}},
	} {
		p := r.dial()
		broken.send(p)
		assert.Equal(t, broken.code, await[*http2.GoAwayFrame](p).ErrCode, name)
		_, err := p.ReadFrame()
		assert.ErrorIs(t, err, io.EOF, name)
	}
}

func TestABrokenRuleOfOneStreamResetsOnlyThatStream(t *testing.T) {
	p, id := newRig(t, nil).dial(), uint32(1)
	for name, broken := range map[string]struct {
		code http2.ErrCode
		send func()
	}{
		"a name in capitals":  {http2.ErrCodeProtocol, func() { p.begin(id, "/echo", "Name", "value") }},
		"an answer's header":  {http2.ErrCodeProtocol, func() { p.begin(id, "/echo", ":status", "200") }},
		"no credit":           {http2.ErrCodeProtocol, func() { p.begin(id, "/echo"); p.must(p.WriteWindowUpdate(id, 0)) }},
		"too wide a window":   {http2.ErrCodeFlowControl, func() { p.begin(id, "/echo"); p.must(p.WriteWindowUpdate(id, math.MaxInt32)) }},
		"data after the last": {http2.ErrCodeStreamClosed, func() { p.call(id, "/held", ""); p.must(p.WriteData(id, true, nil)) }},
	} {
		broken.send()
		assert.Equal(t, broken.code, await[*http2.RSTStreamFrame](p).ErrCode, name)
		p.must(p.WriteData(id, true, []byte("on its way")))
		p.must(p.WriteRawFrame(0xf0, 0, 0, []byte("of no known type")))
		p.call(id+2, "/echo", name)
		assert.Equal(t, answer{data: name}, p.answer(id+2))
		id += 4
	}
}

func TestShutdownLetsCallsFinishAndRefusesNewOnes(t *testing.T) {
	r := newRig(t, nil)
	p := r.dial()
	p.call(1, "/held", "")
	held := <-r.held
	var stopping sync.WaitGroup
	stopping.Go(func() { r.connections.Shutdown(t.Context()) })
	goodbye := await[*http2.GoAwayFrame](p)
	assert.Equal(t, http2.ErrCodeNo, goodbye.ErrCode)
	assert.EqualValues(t, 1, goodbye.LastStreamID)
	p.call(3, "/echo", "late")
	assert.Equal(t, http2.ErrCodeRefusedStream, await[*http2.RSTStreamFrame](p).ErrCode)
	held.status <- nil
	assert.Equal(t, answer{}, p.answer(1))
	p.must(p.conn.Close())
	stopping.Wait()
}
