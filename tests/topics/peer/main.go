// Peer is the daemon, or one end of the topic "camera". Message number n has the tensor "frame", of 25,000
// UINT32 that are all n, then the UINT64 scalar "n", and the parameter "label", which is "message n".
//
//	peer publish COUNT              sends the numbers from 0, prints "sent", and closes on SIGTERM
//	peer subscribe DEPTH wait|drop  prints "subscribed", then for each message that is right, "N MISSED"
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/topic"
)

const frameWords = 25_000

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := play(ctx, os.Args[1], os.Args[2:]); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func play(ctx context.Context, role string, args []string) error {
	if role == "daemon" {
		server, err := control.Listen("")
		if err != nil {
			return err
		}
		return server.Serve(ctx)
	}
	number, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	if role == "publish" {
		return publish(ctx, number)
	}
	return subscribe(ctx, number, args[1] == "drop")
}

func publish(ctx context.Context, count int) error {
	publisher, err := topic.Publish(ctx, "camera")
	if err != nil {
		return err
	}
	defer publisher.Close()
	for n := range count {
		draft := publisher.NewDraft()
		frame, frameErr := topic.Alloc[uint32](ctx, draft, "frame", frameWords)
		number, numberErr := topic.Alloc[uint64](ctx, draft, "n")
		if err := errors.Join(frameErr, numberErr, draft.SetParam("label", fmt.Sprint("message ", n))); err != nil {
			return err
		}
		for i := range frame {
			frame[i] = uint32(n)
		}
		number[0] = uint64(n)
		if err := draft.Send(ctx); err != nil {
			return err
		}
	}
	fmt.Println("sent")
	<-ctx.Done()
	return nil
}

func subscribe(ctx context.Context, depth int, drops bool) error {
	options := []topic.Option{topic.WithDepth(depth)}
	if drops {
		options = append(options, topic.WithDropping())
	}
	subscriber, err := topic.Subscribe(ctx, "camera", options...)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	fmt.Println("subscribed")
	for message, err := range subscriber.Messages(ctx) {
		if err != nil {
			return err
		}
		frame, frameErr := topic.View[uint32](message, "frame")
		number, numberErr := topic.View[uint64](message, "n")
		if err := errors.Join(frameErr, numberErr); err != nil {
			return err
		}
		wrong := func(word uint32) bool { return uint64(word) != number[0] }
		if len(frame) != frameWords || slices.ContainsFunc(frame, wrong) || message.Params()["label"] != fmt.Sprint("message ", number[0]) {
			return fmt.Errorf("message %d is wrong", number[0])
		}
		fmt.Println(number[0], subscriber.Missed())
	}
	return nil
}
