package demo

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// turnLength is short enough that both transports meet the same machine, and
	// long enough that few calls pay for the other's garbage.
	turnLength = 20 * time.Millisecond
	minTurns   = 5
	totalTime  = 800 * time.Millisecond
)

// timing is one transport's result.
type timing struct {
	calls  int
	median time.Duration
}

var errReplay = errors.New("the replayed tensor differs from the model's")

// measure has the transports take turns at the same job: take file from ordinary
// memory to the stub, and bring pixels back from ordinary memory there. Each
// receiver reads every byte.
func (r rig) measure(ctx context.Context, file, pixels []byte) (tensorduct, grpc timing, err error) {
	calls := [2]func() error{
		func() error {
			response, err := send(ctx, r.replay, file)
			if err != nil {
				return err
			}
			defer response.Release()
			got, err := response.Output("pixels")
			if err == nil && !bytes.Equal(got.Data, pixels) {
				return errReplay
			}
			return err
		},
		func() error {
			got, err := r.plain.Call(ctx, file)
			if err == nil && !bytes.Equal(got, pixels) {
				return errReplay
			}
			return err
		},
	}
	var times [2][]time.Duration
	began := time.Now()
	for turn := 0; turn <= minTurns || time.Since(began) < totalTime; turn++ {
		for i, call := range calls {
			for spent := time.Duration(0); spent < turnLength; {
				start := time.Now()
				if err := call(); err != nil {
					return timing{}, timing{}, err
				}
				took := time.Since(start)
				if spent += took; turn > 0 { // the first turn warms up
					times[i] = append(times[i], took)
				}
			}
		}
	}
	return newTiming(times[0]), newTiming(times[1]), nil
}

func newTiming(times []time.Duration) timing {
	slices.Sort(times)
	return timing{len(times), (times[(len(times)-1)/2] + times[len(times)/2]) / 2}
}
