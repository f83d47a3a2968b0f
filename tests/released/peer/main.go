// Command peer is a user's program, written against the first release's Go
// packages, and built against every version. Do not make it use anything newer.
// It has the same arguments and models as ../peer.py.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if os.Args[1] == "serve" {
		serve(ctx, os.Args[2:])
		return
	}
	for _, stub := range os.Args[2:] {
		fmt.Println("checking", stub)
		checkStub(ctx, stub, os.Args[2:])
	}
}

// check panics on an error. In a handler, that fails the one call.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
