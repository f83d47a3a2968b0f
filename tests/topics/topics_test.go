package topics

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/tensor"
	"github.com/tensorduct/tensorduct/topic"
)

func TestEverySubscriberGetsEachMessageWithNoCopy(t *testing.T) {
	eachPeer(t, func(w *world) {
		early := w.startSubscriber(1, "wait")
		publisher := w.publish()
		w.send(publisher, 0, 9)
		late := w.startSubscriber(5, "wait")
		w.send(publisher, 10, 200)
		w.hasRead(early, 0, 200)
		w.hasRead(late, 10, 200)
		assert.Zero(w, w.status().GetPublishers()[0].GetCounters().GetCopiedBytes())
	})
}

func TestASubscriberGetsTheMessageThatFollowsItsStart(t *testing.T) {
	w := newWorld(t)
	for n := range 20 {
		publisher := w.publish()
		w.send(publisher, 1000, 1000) // to nobody
		subscriber := w.subscribe()
		w.send(publisher, n, n)
		publisher.Close()
		successor := w.publish()
		w.send(successor, n+1, n+1)
		successor.Close()
		assert.ElementsMatch(w, []int{n, n + 1}, []int{w.numberOf(w.next(subscriber)), w.numberOf(w.next(subscriber))})
		subscriber.Close()
	}
}

func TestASubscriberThatWaitsHoldsThePublisherBack(t *testing.T) {
	eachPeer(t, func(w *world) {
		subscriber := w.subscribe(topic.WithDepth(3))
		publisher := w.start("publish", "50")
		testkit.Eventually(w, "the subscriber is full", func() bool { return w.status().GetSubscribers()[0].GetCounters().GetInFlight() == 3 })
		time.Sleep(20 * time.Millisecond)
		assert.EqualValues(w, 3, w.status().GetPublishers()[0].GetCounters().GetCalls())
		for n := range 50 {
			assert.Equal(w, n, w.numberOf(w.next(subscriber)))
		}
		w.awaitOutput(publisher, "sent")
		assert.Zero(w, subscriber.Missed())
	})
}

func TestASendThatGivesUpReachesNobodyAndNamesTheSlowSubscriber(t *testing.T) {
	eachPeer(t, func(w *world) {
		slow, quick, publisher := w.startSubscriber(1, "wait"), w.subscribe(), w.publish()
		w.stop(slow)
		w.send(publisher, 0, 0)
		ctx, cancel := context.WithTimeout(w.ctx, 20*time.Millisecond)
		defer cancel()
		err := w.draft(publisher, 1).Send(ctx)
		assert.Equal(w, codes.DeadlineExceeded, status.Code(err))
		assert.ErrorContains(w, err, fmt.Sprint("pid ", slow.PID()))
		time.AfterFunc(10*time.Millisecond, slow.Kill)
		w.send(publisher, 2, 2)
		assert.Equal(w, []int{0, 2}, []int{w.numberOf(w.next(quick)), w.numberOf(w.next(quick))})
	})
}

// stop returns once a process is stopped.
func (w *world) stop(p *testkit.Process) {
	p.Signal(syscall.SIGSTOP)
	testkit.Eventually(w, "the process stops", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.PID()))
		return !slices.ContainsFunc(threads, func(path string) bool {
			text, _ := os.ReadFile(path)
			return !bytes.Contains(text, []byte(") T "))
		})
	})
}

func TestASlowSubscriberThatDropsFindsTheNewestMessages(t *testing.T) {
	eachPeer(t, func(w *world) {
		subscriber := w.subscribe(topic.WithDepth(2), topic.WithDropping())
		w.awaitOutput(w.start("publish", "100"), "sent")
		testkit.Eventually(w, "the idle publisher has delivered the newest", func() bool {
			return subscriber.Missed() == 98 && w.status().GetSubscribers()[0].GetCounters().GetInFlight() == 2
		})
		assert.Equal(w, []int{98, 99}, []int{w.numberOf(w.next(subscriber)), w.numberOf(w.next(subscriber))})
	})
}

func TestAStoppedSubscriberThatDropsPinsTwiceItsDepthAndSlowsNobody(t *testing.T) {
	eachPeer(t, func(w *world) {
		const depth, others = 3, 5 // the blocks of the draft, and of the other subscriber, with some to spare
		stuck, steady := w.startSubscriber(depth, "drop"), w.startSubscriber(1, "wait")
		publisher := w.publish(topic.WithBudget((2*depth + others) * (frameBytes + 4096)))
		w.stop(stuck)
		w.send(publisher, 0, 299)
		w.hasRead(steady, 0, 299)
		stuck.Signal(syscall.SIGCONT)
		w.awaitOutput(stuck, "\n299 ")
		lines := strings.Split(strings.TrimSpace(stuck.Output()), "\n")
		taken := len(lines) - 1
		assert.LessOrEqual(w, taken, 2*depth)
		assert.Equal(w, fmt.Sprint(299, 300-taken), lines[taken])
	})
}

func TestAPublisherStartsWithoutAStoppedSubscriberThatDropsWhichCountsWhatItMissed(t *testing.T) {
	eachPeer(t, func(w *world) {
		w.Parallel()
		stuck := w.startGo("subscribe", "1", "drop")
		w.awaitOutput(stuck, "subscribed\n")
		w.stop(stuck)
		steady := w.subscribe(topic.WithDepth(1))
		w.start("publish", endless)
		start := time.Now() // after any build
		assert.Zero(w, w.numberOf(w.next(steady)))
		assert.Less(w, time.Since(start), 9*time.Second, "an attempt to link lasts 10 s")

		stuck.Signal(syscall.SIGCONT)
		testkit.Eventually(w, "the late subscriber gets a message", func() bool {
			w.numberOf(w.next(steady))
			return strings.Count(stuck.Output(), "\n") > 1
		})
		var first, missed int
		_, err := fmt.Sscanf(stuck.Output(), "subscribed\n%d %d", &first, &missed)
		require.NoError(w, err)
		assert.Positive(w, first)
		assert.GreaterOrEqual(w, missed, first)
	})
}

func TestAPublisherDoesNotStartWithoutASubscriberThatWaits(t *testing.T) {
	for language, start := range peers {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			stuck := w.startSubscriber(1, "wait")
			w.stop(stuck)
			start(w, "publish", "3")
			testkit.Eventually(w, "the publisher has come", func() bool { return len(w.status().GetPublishers()) == 1 })
			time.Sleep(1200 * time.Millisecond) // longer than it waits for a subscriber that drops
			stuck.Signal(syscall.SIGCONT)
			w.hasRead(stuck, 0, 2)
		})
	}
}

func TestMessagesOutliveTheirPublisherAndASuccessorIsFollowed(t *testing.T) {
	eachPeer(t, func(w *world) {
		subscriber := w.subscribe()
		first := w.start("publish", "2")
		held := w.next(subscriber)
		w.awaitOutput(first, "sent")
		first.Kill()
		assert.Equal(w, 1, w.numberOf(w.next(subscriber)))
		w.start("publish", "30")
		for n := range 30 {
			assert.Equal(w, n, w.numberOf(w.next(subscriber)))
		}
		assert.Equal(w, 0, w.numberOf(held))
	})
}

func TestATopicOutlivesTheDaemon(t *testing.T) {
	eachPeer(t, func(w *world) {
		old, publisher := w.startSubscriber(4, "wait"), w.publish()
		w.daemon.Kill()
		w.send(publisher, 0, 9)
		w.startGo("daemon")
		testkit.Eventually(w, "both are back", func() bool { return len(w.status().GetPublishers())+len(w.status().GetSubscribers()) == 2 })
		fresh := w.startSubscriber(4, "wait")
		w.send(publisher, 10, 19)
		w.hasRead(old, 0, 19)
		w.hasRead(fresh, 10, 19)
	})
}

func TestSubscribersComeAndDieUnderLoadAndNothingIsLeft(t *testing.T) {
	eachPeer(t, func(w *world) {
		steady, publisher := w.startSubscriber(4, "wait"), w.publish(topic.WithBudget(64*frameBytes))
		sent := 0
		for round := range 8 {
			victim := w.startSubscriber(4, []string{"wait", "drop"}[round%2])
			w.send(publisher, sent, sent+19)
			time.AfterFunc(time.Duration(round)*100*time.Microsecond, victim.Kill)
			w.send(publisher, sent+20, sent+59)
			sent += 60
			assert.Equal(w, -1, victim.Wait(w), victim.Output())
		}
		w.hasRead(steady, 0, sent-1)
		steady.Signal(syscall.SIGTERM)
		publisher.Close()
		testkit.Eventually(w, "the topic has gone", func() bool { return w.status() == nil })
	})
}

func TestAPublisherThatClosesSendsAllThatItHas(t *testing.T) {
	const count = 200 // of 8 KiB each, which no ring holds
	w := newWorld(t)
	patient, dropping := w.subscribe(topic.WithDepth(count)), w.subscribe(topic.WithDepth(1), topic.WithDropping())
	publisher := w.publish()
	for n := range count {
		draft := publisher.NewDraft()
		require.NoError(w, draft.SetParam("n", n))
		require.NoError(w, draft.SetParam("padding", strings.Repeat("x", 8<<10)))
		require.NoError(w, draft.Send(w.ctx))
	}
	publisher.Close()
	for n := range count {
		assert.EqualValues(w, n, w.next(patient).Params()["n"])
	}
	for taken := 1; w.next(dropping).Params()["n"] != int64(count-1); taken++ {
		require.Less(w, taken, count)
	}
}

func TestNoSubscriberCanChangeAnothersMessage(t *testing.T) {
	w := newWorld(t)
	subscriber := w.subscribe()
	w.send(w.publish(), 7, 7)
	message := w.next(subscriber)
	frame, err := topic.View[uint32](message, "frame")
	require.NoError(w, err)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	assert.Panics(w, func() { frame[0] = 1 })
	assert.Equal(w, 7, w.numberOf(message))
}

func TestEachMessageHasItsOwnNamesAndAKeptTensorIsPassedOnWithNoCopy(t *testing.T) {
	w := newWorld(t)
	subscriber, publisher := w.subscribe(), w.publish()
	w.send(publisher, 3, 3)
	first := w.next(subscriber)
	kept, err := first.Keep("frame")
	require.NoError(w, err)
	first.Release()
	foreign := tensor.FromSlice("été", []int16{1, 2}, 2)
	foreign = foreign.ConvertOrder(tensor.BigEndian)
	draft := publisher.NewDraft()
	require.NoError(w, draft.Copy(w.ctx, foreign))
	require.NoError(w, draft.Share(w.ctx, "again", kept))
	kept.Release()
	require.NoError(w, draft.Send(w.ctx))

	second := w.next(subscriber)
	small, err := topic.View[int16](second, "été")
	require.NoError(w, err)
	again, err := topic.View[uint32](second, "again")
	require.NoError(w, err)
	assert.Equal(w, []int16{1, 2}, small)
	assert.True(w, slices.Equal(slices.Repeat([]uint32{3}, frameWords), again))
	assert.Len(w, second.Tensors(), 2)
	assert.Zero(w, w.status().GetPublishers()[0].GetCounters().GetCopiedBytes())
}

func TestMisuseIsNamed(t *testing.T) {
	w := newWorld(t)
	subscriber, publisher := w.subscribe(), w.publish()
	draft := w.draft(publisher, 1)
	assert.ErrorContains(w, draft.Copy(w.ctx, tensor.FromSlice("n", []byte{1})), `already has a tensor "n"`)
	assert.ErrorContains(w, draft.Copy(w.ctx, tensor.FromSlice("", []byte{1})), "the name is empty")
	require.NoError(w, draft.Send(w.ctx))
	assert.ErrorContains(w, draft.Send(w.ctx), "already sent")
	_, err := topic.View[float32](w.next(subscriber), "n")
	assert.Equal(w, codes.InvalidArgument, status.Code(err))

	_, err = topic.Subscribe(w.ctx, "camera", topic.WithDepth(0))
	assert.ErrorContains(w, err, "from 1 to 1024")
	_, err = topic.Publish(context.Background(), "camera", topic.WithSocket(testkit.Socket(t)), topic.WithWaitLimit(200*time.Millisecond))
	assert.ErrorContains(w, err, "no daemon is running")
	_, err = backend.Open(context.Background(), "camera", backend.WithSocket(w.socket), backend.WithWaitLimit(200*time.Millisecond))
	assert.Equal(w, codes.Unavailable, status.Code(err), "a topic is no model")

	time.AfterFunc(10*time.Millisecond, subscriber.Close)
	_, err = subscriber.Next(w.ctx)
	assert.ErrorContains(w, err, "closed")
}

func TestEachWaitEndsWithItsOwnContext(t *testing.T) {
	w := newWorld(t)
	publisher, subscriber := w.publish(), w.subscribe()
	next := func(ctx context.Context) <-chan error {
		ended := make(chan error, 1)
		go func() {
			message, err := subscriber.Next(ctx)
			message.Release()
			ended <- err
		}()
		time.Sleep(20 * time.Millisecond) // the test holds in any order, but means this wait to come first
		return ended
	}
	reused, cancelReused := context.WithCancel(t.Context())
	other, cancelOther := context.WithCancel(t.Context())
	first := next(reused)
	w.send(publisher, 0, 0)
	require.NoError(t, <-first)

	second, third := next(reused), next(other)
	cancelReused()
	assert.Equal(t, codes.Canceled, status.Code(<-second))
	assert.Empty(t, third)
	cancelOther()
	assert.Equal(t, codes.Canceled, status.Code(<-third))
}
