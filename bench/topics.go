package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tensorduct/tensorduct/control"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/topic"
)

// A message goes out on one topic, and each subscriber answers on another. In the case "topic" one
// subscriber answers with as many bytes. In "fan" four do, each with the fewest.
const fanSubscribers = 4

func backTopic(name string) string { return name + "-back" }

// roundTrip is the publishing end.
type roundTrip struct {
	ctx        context.Context
	publisher  *topic.Publisher
	subscriber *topic.Subscriber
	work       *work
	size       int64
	answers    int
}

func (s *session) openTopic(ctx context.Context, row Row, w *work) (r runner, err error) {
	name, socket := s.newName(), topic.WithSocket(s.daemonSocket())
	trip := &roundTrip{ctx: ctx, work: w, size: int64(row.Bytes), answers: 1}
	var closers []func()
	closeAll := func() {
		for _, closer := range slices.Backward(closers) {
			closer()
		}
	}
	defer func() {
		if err != nil {
			closeAll()
		}
	}()
	if row.Case == "fan" {
		trip.answers = fanSubscribers
		r.copied = func() (uint64, error) { return copiedOnTopic(ctx, s.daemonSocket(), name) }
	}
	trip.subscriber, err = topic.Subscribe(ctx, backTopic(name), socket)
	if err != nil {
		return r, err
	}
	closers = append(closers, trip.subscriber.Close)
	trip.publisher, err = topic.Publish(ctx, name, socket)
	if err != nil {
		return r, err
	}
	closers = append(closers, trip.publisher.Close)
	for range trip.answers {
		peer, err := s.startPeer([]string{row.Case + "-subscriber", s.daemonSocket(), name})
		if err != nil {
			return r, err
		}
		closers, r.pids = append(closers, peer.Stop), append(r.pids, peer.PID())
	}
	r.run, r.close = oneAtATime(trip.make), closeAll
	return r, trip.awaitSubscribers()
}

func (t *roundTrip) awaitSubscribers() error {
	for start := time.Now(); t.publisher.Subscribers() < t.answers; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute || t.ctx.Err() != nil {
			return errors.New("a subscriber has not started")
		}
	}
	return nil
}

func (t *roundTrip) make() error {
	draft := t.publisher.NewDraft()
	payload, err := topic.Alloc[byte](t.ctx, draft, "in", t.size)
	if err != nil {
		draft.Release()
		return err
	}
	want := t.work.request(payload)
	err = draft.Send(t.ctx)
	for i := 0; i < t.answers && err == nil; i++ {
		err = t.checkAnswer(want)
	}
	return err
}

func (t *roundTrip) checkAnswer(want uint64) error {
	message, err := t.subscriber.Next(t.ctx)
	if err != nil {
		return err
	}
	defer message.Release()
	payload, err := topic.View[byte](message, "out")
	if err != nil {
		return err
	}
	return check(payload, want)
}

// answerTopic is the other end. answerBytes is the size of an answer, or 0 for that of its message.
func answerTopic(ctx context.Context, socket, name string, answerBytes int) error {
	publisher, err := topic.Publish(ctx, backTopic(name), topic.WithSocket(socket))
	if err != nil {
		return err
	}
	defer publisher.Close()
	subscriber, err := topic.Subscribe(ctx, name, topic.WithSocket(socket))
	if err != nil {
		return err
	}
	defer subscriber.Close()
	for message, err := range subscriber.Messages(ctx) {
		if err == nil {
			err = answerMessage(ctx, publisher, message, answerBytes)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func answerMessage(ctx context.Context, publisher *topic.Publisher, message topic.Message, answerBytes int) error {
	input, err := topic.View[byte](message, "in")
	if err != nil {
		return err
	}
	draft := publisher.NewDraft()
	defer draft.Release()
	output, err := topic.Alloc[byte](ctx, draft, "out", int64(cmp.Or(answerBytes, len(input))))
	if err != nil {
		return err
	}
	if err := respond(input, output); err != nil {
		return err
	}
	return draft.Send(ctx)
}

func copiedOnTopic(ctx context.Context, socket, name string) (total uint64, err error) {
	client, err := control.NewClient(socket)
	if err != nil {
		return 0, err
	}
	defer client.Close() //nolint:errcheck // it fails only the second time
	status, err := client.Status(ctx, new(controlpb.StatusRequest))
	for _, t := range status.GetTopics() {
		for _, publisher := range t.GetPublishers() {
			if t.GetName() == name {
				total += publisher.GetCounters().GetCopiedBytes()
			}
		}
	}
	return total, err
}
