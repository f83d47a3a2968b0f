package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/tensor"
	"github.com/tensorduct/tensorduct/topic"
)

func newRecordCommand() *cobra.Command {
	var socket string
	var count uint64
	var drop bool
	cmd := &cobra.Command{
		Use:   "record TOPIC DIR",
		Short: "Save a topic's messages as .npy files",
		Long: `Save each tensor of each message as DIR/NUMBER.NAME.npy, until --count messages, SIGINT or
SIGTERM. DIR is made if need be, and no file in it is replaced. Parameters are not saved.
A BYTES element that ends in a zero byte stops the recording, since .npy cannot hold it.`,
		Example: "  tensorduct record camera frames --count 100",
		Args:    atMostArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usageError(cmd, "a topic and a directory are needed")
			}
			options := []topic.Option{topic.WithSocket(socket)}
			if drop {
				options = append(options, topic.WithDropping())
			}
			if err := os.MkdirAll(args[1], 0o777); err != nil {
				return err
			}
			subscriber, err := topic.Subscribe(cmd.Context(), args[0], options...)
			if err != nil {
				return err
			}
			defer subscriber.Close()
			return record(cmd, subscriber, args[1], count)
		},
	}
	addSocketFlag(cmd, &socket)
	cmd.Flags().Uint64VarP(&count, "count", "n", 0, "stop after this `NUMBER` of messages")
	cmd.Flags().BoolVar(&drop, "drop", false, "miss messages when the disk is slow, and do not hold the publisher back")
	return cmd
}

func record(cmd *cobra.Command, subscriber *topic.Subscriber, dir string, count uint64) error {
	var saved uint64
	defer func() {
		fmt.Fprintf(cmd.OutOrStdout(), "saved %s, missed %d\n", countOf(saved, "message"), subscriber.Missed())
	}()
	for message, err := range subscriber.Messages(cmd.Context()) {
		if cmd.Context().Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		for _, t := range message.Tensors() {
			// The name is the publisher's, and may have a "/".
			if err := saveNew(filepath.Join(dir, fmt.Sprintf("%06d.%s.npy", saved+1, url.PathEscape(t.Name))), t); err != nil {
				return fmt.Errorf("cannot save tensor %q: %w", t.Name, err)
			}
		}
		saved++
		if saved == count {
			break
		}
	}
	return nil
}

// saveNew leaves no file behind if it fails.
func saveNew(path string, t tensor.Tensor) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	err = errors.Join(tensor.WriteNPY(file, t), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
