// The peer plays one role for the end-to-end tests, on any architecture.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	fmt.Println("this process is", tensor.NativeOrder)
	if err := play(ctx, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func play(ctx context.Context, role string) error {
	switch role {
	case "daemon":
		server, err := control.Listen("")
		if err != nil {
			return err
		}
		return server.Serve(ctx)
	case "types-stub":
		return stub.Serve(ctx, typesModel(), serveTypes)
	case "types-backend":
		return callTypes(ctx)
	case "lab-stub":
		return stub.Serve(ctx, labModel, serveLab)
	case "lab-backend":
		return callLab(ctx)
	}
	return fmt.Errorf("unknown role %q", role)
}
