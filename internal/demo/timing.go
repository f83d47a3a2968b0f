package demo

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"
)

const (
	warmRounds = 3
	minRounds  = 5
	maxRounds  = 501
	// timeLimit ends the rounds early, though not before minRounds.
	timeLimit = time.Second
)

// timing holds the median round trip of each transport.
type timing struct {
	rounds           int
	tensorduct, grpc time.Duration
}

var errReplay = errors.New("the replayed tensor differs from the model's")

// measure has the transports take turns, call by call, at the same job: take file
// from ordinary memory to the stub, and bring pixels back from ordinary memory
// there. Each receiver reads every byte.
func (r rig) measure(ctx context.Context, file, pixels []byte) (timing, error) {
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
	for round := -warmRounds; round < minRounds || round < maxRounds && time.Since(began) < timeLimit; round++ {
		for i, call := range calls {
			start := time.Now()
			if err := call(); err != nil {
				return timing{}, err
			}
			if round >= 0 {
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	return timing{len(times[0]), median(times[0]), median(times[1])}, nil
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}
