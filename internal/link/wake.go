package link

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

// remindAfter is how long a release waits for another record before it wakes the peer itself.
const remindAfter = 25 * time.Millisecond

var wakeMessage = []byte{wire.MessageWake}

// Arm is for the poller.
func (l *Link) Arm() {
	l.epoch++
	l.armed = true
	l.words.sleep.Store(l.epoch)
}

// Disarm is for the poller.
func (l *Link) Disarm() {
	l.armed = false
	l.words.sleep.Store(0)
}

// PeerAsleep reports whether the next record would have to wake the peer. It may be
// called until [Handler.Closed] returns.
func (l *Link) PeerAsleep() bool {
	epoch := l.peerWords.sleep.Load()
	return epoch != 0 && epoch != l.wokenEpoch.Load()
}

// wake wakes a sleeping peer, once for each sleep.
func (l *Link) wake() {
	epoch := l.peerWords.sleep.Load()
	if epoch == 0 || l.wokenEpoch.Swap(epoch) == epoch {
		return
	}
	if l.ownBell != nil {
		l.ringBell()
		return
	}
	// A full socket wakes the peer too, and a dead peer shows in the poller.
	_ = shm.Send(l.socket, wakeMessage)
}

// rearm follows a wake. The peer sends one for each epoch, and has now spent this one.
func (l *Link) rearm() {
	if l.armed {
		l.Arm()
	}
}

// Rung is for the poller.
func (l *Link) Rung() error {
	l.rearm()
	return l.ReadRing()
}

// remind wakes a peer that has left records unread. It runs under l.tx.
func (l *Link) remind() {
	if l.err == nil && l.peerWords.head.Load() != l.words.tail.Load() {
		l.wake()
	}
}
