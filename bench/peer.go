package bench

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/stub"
)

// Peer is the other process of a row, or the run's daemon. It returns when the
// process that started it is done with it, or dies.
func Peer(ctx context.Context, args []string) error {
	ctx = child.Lifetime(ctx)
	slog.SetLogLoggerLevel(slog.LevelWarn)
	var role string
	if len(args) > 0 {
		role, args = args[0], args[1:]
	}
	switch {
	case role == "daemon" && len(args) == 1:
		server, err := control.Listen(args[0])
		if err != nil {
			return err
		}
		return server.Serve(ctx)
	case role == "repository" && len(args) == 3:
		return serveRepository(ctx, args[0], args[1], args[2])
	case role == "stub" && len(args) == 2:
		return serveStub(ctx, args[1], answerWith(respond), stub.WithSocket(args[0]))
	case role == "sleeping-stub" && len(args) == 2:
		return serveStub(ctx, args[1], answerWith(respond), stub.WithSocket(args[0]), stub.WithSpin(0))
	case role == "chain-stub" && len(args) == 2:
		return serveStub(ctx, args[1], restamp, stub.WithSocket(args[0]))
	case role == "wide-stub" && len(args) == 2:
		return serveWide(ctx, args[0], args[1])
	case role == "working-stub" && len(args) == 2:
		return serveWorkingStub(ctx, args[0], args[1])
	case role == "topic-subscriber" && len(args) == 2:
		return answerTopic(ctx, args[0], args[1], 0)
	case role == "fan-subscriber" && len(args) == 2:
		return answerTopic(ctx, args[0], args[1], minBytes)
	case role == "errand" && len(args) == 0:
		return runErrand(ctx)
	case role == "hog" && len(args) == 0:
		for ctx.Err() == nil { //nolint:revive // its job is to keep a core busy
		}
		return nil
	case role == "grpc" && len(args) == 1:
		return serveGRPC(ctx, args[0])
	case (role == "uds" || role == "working-uds" || role == "floor") && len(args) == 1:
		size, err := strconv.Atoi(args[0])
		if err != nil {
			return err
		}
		conn, err := connOf(3)
		if err != nil {
			return err
		} else if role == "uds" {
			return serveUDS(conn, size, respond)
		} else if role == "working-uds" {
			return serveUDS(conn, size, compute)
		}
		return serveFloor(conn, size, ctx.Done())
	}
	return fmt.Errorf("no benchmark peer %q takes %q", role, args)
}
