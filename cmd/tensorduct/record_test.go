package main

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/tensor"
	"github.com/tensorduct/tensorduct/topic"
)

func TestRecordSavesEachTensorAndStatusShowsTheTopic(t *testing.T) {
	s := newShell(t)
	s.startDaemon()
	publisher, err := topic.Publish(t.Context(), "camera", topic.WithSocket(s.socket))
	require.NoError(t, err)
	defer publisher.Close()
	counted, endless := s.start("record", "camera", s.path("two"), "-n", "2"), s.start("record", "camera", s.path("all"), "--drop")
	testkit.Eventually(t, "both have subscribed", func() bool { return publisher.Subscribers() == 2 })
	send := func(value int32) {
		draft := publisher.NewDraft()
		require.NoError(t, draft.Copy(t.Context(), tensor.FromSlice("../up", []int32{value}, 1)))
		require.NoError(t, draft.Send(t.Context()))
	}
	for value := range int32(3) {
		send(value)
	}
	assert.Zero(t, counted.Wait(t))
	assert.Equal(t, "saved 2 messages, missed 0\n", counted.Output())
	file, err := os.Open(s.path("two/000002...%2Fup.npy"))
	require.NoError(t, err)
	defer file.Close()
	saved, err := tensor.ReadNPY(file)
	require.NoError(t, err)
	assert.Equal(t, tensor.FromSlice("", []int32{1}, 1).Data, saved.Data)

	testkit.Eventually(t, "the third is saved", func() bool { return exists(s.path("all/000003...%2Fup.npy")) })
	assert.Contains(t, s.ok("status"), fmt.Sprintf("subscriber, pid %d: 3 taken, 0 missed, 0 of 16 unread, then drop", endless.PID()))
	assert.Regexp(t, fmt.Sprintf(`TOPIC, SUBSCRIBER .*\ncamera +0 .*\n %d drop +0/16 +0`, endless.PID()), s.ok("top", "-n", "1", "--interval", "10ms"))
	assert.Contains(t, s.ok("status", "--json"), `"sent": 3`)
	endless.Signal(syscall.SIGINT)
	assert.Zero(t, endless.Wait(t))

	testkit.Eventually(t, "both have left", func() bool { return publisher.Subscribers() == 0 })
	again := s.start("record", "camera", s.path("two"))
	testkit.Eventually(t, "it has subscribed", func() bool { return publisher.Subscribers() == 1 })
	send(9)
	assert.Equal(t, 1, again.Wait(t))
	assert.Contains(t, again.Output(), "file exists")
}

func TestStatusShowsWhatAStoppedSubscriberPins(t *testing.T) {
	s := newShell(t)
	s.startDaemon()
	publisher, err := topic.Publish(t.Context(), "camera", topic.WithSocket(s.socket))
	require.NoError(t, err)
	defer publisher.Close()
	stuck := s.start("record", "camera", s.path("frames"))
	testkit.Eventually(t, "it has subscribed", func() bool { return publisher.Subscribers() == 1 })
	stuck.Signal(syscall.SIGSTOP)
	require.NoError(t, unix.Waitid(unix.P_PID, stuck.PID(), new(unix.Siginfo), unix.WSTOPPED, nil))
	for range 3 {
		draft := publisher.NewDraft()
		_, err := topic.Alloc[uint8](t.Context(), draft, "frame", 1<<20)
		require.NoError(t, err)
		require.NoError(t, draft.Send(t.Context()))
	}
	assert.Contains(t, s.ok("status", "--interval", "0"), "0 taken, 0 missed, 3 of 16 unread, then wait; 3 MiB borrowed")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
