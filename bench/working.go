package bench

import (
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
)

// The case "working" is what most users do: calls with pauses, to a model that takes a while.
const (
	workingModelTime = time.Millisecond
	shortestGap      = 2500 * time.Microsecond
	longestGap       = 7500 * time.Microsecond
	imageBytes       = 3 * 224 * 224 * 4
	modelTimeBytes   = 8 // at the start of an output
)

// compute is the model. It makes a pass over both payloads, keeps the core busy for the rest of
// its time, and then writes how long it took at the start of the output.
func compute(input, output []byte) error {
	start := now()
	if err := respond(input, output); err != nil {
		return err
	}
	for now()-start < workingModelTime { //nolint:revive // its job is to keep a core busy
	}
	binary.LittleEndian.PutUint64(output, uint64(now()-start))
	return nil
}

// overhead checks the output of compute, and takes the model's own time off a round trip.
func overhead(output []byte, want uint64, roundTrip time.Duration) (time.Duration, error) {
	modelTime := time.Duration(binary.LittleEndian.Uint64(output))
	return roundTrip - modelTime, check(output[modelTimeBytes:], want)
}

// withGaps makes a call after each gap. Every transport gets the same gaps.
func withGaps(call func() (overhead time.Duration, err error)) func(*turn) error {
	gaps := rand.New(rand.NewPCG(1, 1))
	return func(t *turn) error {
		for {
			time.Sleep(shortestGap + time.Duration(gaps.Int64N(int64(longestGap-shortestGap))))
			took, err := call()
			if err != nil {
				return err
			}
			t.latencies = append(t.latencies, took)
			if now() >= t.end {
				return nil
			}
		}
	}
}

func (e *echo) callWorking() (time.Duration, error) {
	request := e.model.NewRequest()
	defer request.Release()
	input, err := backend.Alloc[byte](e.ctx, request, "in", e.size)
	if err != nil {
		return 0, err
	}
	want := e.work.request(input)
	sent := now()
	response, err := request.Call(e.ctx)
	roundTrip := now() - sent
	if err != nil {
		return 0, err
	}
	defer response.Release()
	output, err := backend.Output[byte](response, "out")
	if err != nil {
		return 0, err
	}
	return overhead(output, want, roundTrip)
}

func serveWorkingStub(ctx context.Context, socket, name string) error {
	return serveStub(ctx, name, answerWith(compute), stub.WithSocket(socket))
}

func callWorkingUDS(conn net.Conn, w *work, input, output []byte) (time.Duration, error) {
	want := w.request(input)
	sent := now()
	if _, err := conn.Write(input); err != nil {
		return 0, err
	} else if _, err := io.ReadFull(conn, output); err != nil {
		return 0, err
	}
	return overhead(output, want, now()-sent)
}
