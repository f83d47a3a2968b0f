package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"sync"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/tests/ordeal"
)

var handles sync.Map // of *backend.Model, by name

func handle(ctx context.Context, name string) (*backend.Model, error) {
	model, ok := handles.Load(name)
	if !ok {
		opened, err := backend.Open(ctx, name, backend.WithWaitLimit(duration(*waitSeconds)))
		if err != nil {
			return nil, err
		}
		if model, ok = handles.LoadOrStore(name, opened); ok {
			opened.Close()
		}
	}
	return model.(*backend.Model), nil
}

func closeHandle(name string) {
	if model, ok := handles.LoadAndDelete(name); ok {
		model.(*backend.Model).Close()
	}
}

func limit(c ordeal.Command) (context.Context, context.CancelFunc) {
	if c.Seconds == 0 {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), duration(c.Seconds))
}

func callOnce(c ordeal.Command) error {
	ctx, cancel := limit(c)
	defer cancel()
	return call(ctx, c, nil)
}

// flood returns the error of the first call that failed.
func flood(c ordeal.Command) error {
	if _, err := handle(context.Background(), c.Model); err != nil {
		return err
	}
	errs := make([]error, c.Count)
	var calls sync.WaitGroup
	for i := range errs {
		calls.Go(func() { errs[i] = callOnce(c) })
	}
	calls.Wait()
	return cmp.Or(errs...)
}

// call checks every response. sent, unless it is nil, is told of the call in flight.
func call(ctx context.Context, c ordeal.Command, sent func(backend.Call)) error {
	model, err := handle(ctx, c.Model)
	if err != nil {
		return err
	}
	request := model.NewRequest()
	defer request.Release()
	x, err := backend.Alloc[uint64](ctx, request, "x", int64(c.Words))
	if err != nil {
		return err
	}
	input := pattern{rand.Uint64(), 1, c.Words, c.Sparse}
	input.fill(x, c.Pause == "input")
	count := describe(request, c)
	pending, err := request.Submit(ctx)
	if err != nil {
		return err
	}
	if sent != nil {
		sent(pending)
	}
	for k := 0; ; k++ {
		response, err := pending.Next()
		if errors.Is(err, io.EOF) && k == count {
			return nil
		} else if errors.Is(err, io.EOF) {
			log.Fatalf("a call had %d responses, not %d", k, count)
		} else if err != nil {
			return err
		}
		if checkResponse(response, c.Want, input, k); c.Hold {
			hold(func() {
				checkResponse(response, c.Want, input, k)
				response.Release()
			})
		} else {
			response.Release()
		}
		pauseIf(c.Pause == "stream" && k == 2)
	}
}

// describe tells the stub what to do, and returns the number of responses to expect.
func describe(request backend.Request, c ordeal.Command) (count int) {
	set := func(wanted bool, key string, value any) {
		if wanted {
			if err := request.SetParam(key, value); err != nil {
				log.Fatal(err)
			}
		}
	}
	if count = 1; c.Model == "stream" {
		count = max(c.Count, 1)
	}
	request.Want(c.Want...)
	set(c.Model == "stream", "count", count)
	set(c.Sparse, "sparse", true)
	set(c.Keep, "keep", true)
	set(c.Priority != 0, "priority", c.Priority)
	set(c.Sequence != 0, "sequence_id", c.Sequence)
	set(c.Sequence != 0, "step", c.Step)
	set(c.Step == 1, "sequence_start", true)
	set(c.Last, "sequence_end", true)
	set(c.Pause != "", "pause", c.Pause)
	return count
}

func checkResponse(response backend.Response, want []string, input pattern, k int) {
	if len(want) == 0 {
		want = []string{"y", "same"}
	}
	if len(response.Outputs()) != len(want) {
		log.Fatalf("a response has %d outputs, not %q", len(response.Outputs()), want)
	}
	for _, name := range want {
		data, err := backend.Output[uint64](response, name)
		if err != nil {
			log.Fatal(err)
		} else if name == "y" {
			input.answer(k).check(name, data)
		} else {
			input.check(name, data)
		}
	}
}
