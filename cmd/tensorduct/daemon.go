package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/retry"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// answerLimit is how long a peer that is there may take to answer. A stopped
// process still accepts connections, so only a limit tells it from a slow one.
const answerLimit = 3 * time.Second

// askDaemon returns the daemon's status once it is up and has an instance of a model
// or, with none named and if ready is set, is ready as a whole. It waits for that for
// as long as wait.
func askDaemon(ctx context.Context, socket, model string, ready bool, wait time.Duration) (*controlpb.StatusResponse, error) {
	socket = cmp.Or(socket, control.DefaultSocket())
	client, err := control.NewClient(socket)
	if err != nil {
		return nil, err
	}
	defer client.Close() //nolint:errcheck // it fails only the second time

	ask := func(limit time.Duration) (*controlpb.StatusResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		status, err := client.Status(ctx, &controlpb.StatusRequest{})
		switch {
		case err == nil && ready && model == "" && status.GetNotReady() != "":
			return status, fmt.Errorf("the daemon is not ready: %s", status.GetNotReady())
		case err == nil && ready && model != "" && checkRunning(status, model) == nil:
			if !client.Ready(ctx, model) {
				return status, fmt.Errorf("model %q is running, but is not ready", model)
			}
			return status, nil
		case err == nil:
			return status, checkRunning(status, model)
		case client.Unreachable() != nil:
			return nil, client.Unreachable()
		case fault.Code(err) == codes.DeadlineExceeded:
			return nil, fmt.Errorf("the daemon at %q did not answer within %s; it may be stopped", socket, limit)
		}
		return nil, fmt.Errorf("asking the daemon at %q: %w", socket, fault.From(err))
	}

	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	status, err := ask(max(wait, answerLimit))
	for pace := retry.Start(); err != nil && pace.Wait(waiting); {
		waitErr := client.WaitReady(waiting, model)
		if status, err = ask(answerLimit); waitErr != nil {
			break
		}
	}
	if err != nil && wait > 0 && waiting.Err() != nil {
		return nil, fmt.Errorf("gave up after %s: %w", wait, err)
	}
	return status, err
}

// checkRunning says what is running if a model, unless it is empty, is not.
func checkRunning(status *controlpb.StatusResponse, model string) error {
	const mostNames = 20
	var names []string
	for _, m := range status.GetModels() {
		if slices.Contains(m.GetAliases(), model) {
			return nil
		}
		names = append(names, m.GetModel().GetName())
	}
	switch {
	case model == "" || slices.Contains(names, model):
		return nil
	case len(names) == 0:
		return fmt.Errorf("model %q is not running, nor is any other; start its stub", model)
	case len(names) > mostNames:
		return fmt.Errorf(`model %q is not running; "tensorduct status" lists the %d that are`, model, len(names))
	}
	return fmt.Errorf("model %q is not running; the running models are %q", model, names)
}
