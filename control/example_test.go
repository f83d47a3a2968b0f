package control_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tensorduct/tensorduct/control"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// A program embeds a daemon, and asks it for its status.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	server, err := control.Listen(filepath.Join(dir, "control.sock")) // "" is the default socket
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- server.Serve(ctx) }()

	client, err := control.NewClient(server.Socket())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	if err := client.WaitReady(ctx, ""); err != nil { // or wait for a model, by its name
		log.Fatal(err)
	}
	status, err := client.Status(ctx, &controlpb.StatusRequest{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("models:", len(status.GetModels()))

	stop()
	fmt.Println("stopped:", <-served)
	// Output:
	// models: 0
	// stopped: <nil>
}
