package main

import (
	"context"
	"log"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/tests/ordeal"
)

var (
	halted                          atomic.Bool
	right, expired, cancelled, lost atomic.Int64
	began                           [64]atomic.Int64 // each worker's call in flight, in Unix nanoseconds
)

func hammer(c ordeal.Command) error {
	var workers sync.WaitGroup
	for i, model := range c.Models {
		if _, err := handle(context.Background(), model); err != nil {
			return err
		}
		workers.Go(func() {
			for random := rand.New(rand.NewPCG(c.Seed, uint64(i))); !halted.Load(); {
				began[i].Store(time.Now().UnixNano())
				if model == "sequence" {
					runSequence(random)
				} else {
					strike(random, ordeal.Command{Model: model, Priority: random.IntN(4)})
				}
			}
			began[i].Store(0)
		})
	}
	workers.Wait()
	return nil
}

// runSequence leaves its sequence to expire if a call fails.
func runSequence(random *rand.Rand) {
	c, steps := ordeal.Command{Model: "sequence", Sequence: 1 + random.Int64N(1<<62)}, 1+random.Int64N(8)
	for c.Step = 1; c.Step <= steps; c.Step++ {
		c.Last = c.Step == steps
		if !strike(random, c) {
			return
		}
	}
}

// strike completes a call at random and makes it. It exits on a failure that nothing explains.
func strike(random *rand.Rand, c ordeal.Command) (succeeded bool) {
	c.Words, c.Count = randomWords(random), 1+random.IntN(1+random.IntN(24))
	c.Want, c.Hold, c.Keep = [][]string{nil, {"y"}, {"same"}}[random.IntN(3)], random.IntN(50) == 0, random.IntN(50) == 0
	delay := time.Microsecond << random.IntN(12) // about as long as a call
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var sent func(backend.Call)
	race := random.IntN(40)
	switch race {
	case 0:
		ctx, cancel = context.WithTimeout(ctx, delay)
		defer cancel()
	case 1:
		time.AfterFunc(delay, cancel)
	case 2:
		sent = func(call backend.Call) { time.AfterFunc(delay, call.Cancel) }
	}
	switch err := call(ctx, c, sent); {
	case err == nil:
		right.Add(1)
		return true
	case status.Code(err) == codes.DeadlineExceeded && race == 0:
		expired.Add(1)
	case status.Code(err) == codes.Canceled && (race == 1 || race == 2):
		cancelled.Add(1)
	case status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), "(pid "):
		lost.Add(1)
	case c.Sequence != 0 && strings.Contains(err.Error(), "was lost"), c.Step > 1 && strings.Contains(err.Error(), "or expired"):
		lost.Add(1)
	default:
		log.Fatalf("%+v failed with %s: %v", c, status.Code(err), err)
	}
	return false
}

// randomWords is mostly near the inline limit, and at most 4 MiB. There are few distinct
// sizes, so that Python's caches of layouts fill early and do not look like a leak.
func randomWords(random *rand.Rand) int {
	switch n := random.IntN(4000); {
	case n == 0:
		return (1 + random.IntN(16)) * 32767
	case n < 40:
		return (1 + random.IntN(16)) * 1023
	case n < 400:
		return (1 + random.IntN(16)) * 128
	}
	return 1 + random.IntN(96)
}

func tally(reply *ordeal.Reply) {
	reply.Right, reply.Expired, reply.Cancelled, reply.Lost = int(right.Load()), int(expired.Load()), int(cancelled.Load()), int(lost.Load())
	for i := range began {
		if at := began[i].Load(); at != 0 {
			reply.OldestSeconds = max(reply.OldestSeconds, time.Since(time.Unix(0, at)).Seconds())
		}
	}
}
