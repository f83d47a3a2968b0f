package link

import "github.com/tensorduct/tensorduct/internal/wire"

// Broadcast is [Link.Send] for a message that goes to several peers. The message keeps its
// tensors, and the peer gets them read-only. None of them was borrowed on this link.
func (l *Link) Broadcast(h wire.Header, m *Message) error {
	l.tx.Lock()
	defer l.tx.Unlock()
	if l.err != nil {
		return ErrClosed
	}
	size := m.recordBytes()
	err := l.prepare(m, size)
	if err == nil {
		l.encode(l.reserve(size), h, m, keepingTensors)
	}
	l.publish()
	return err
}

// Flushed reports whether the peer can read all that was sent, or the link has ended. It needs no lock.
func (l *Link) Flushed() bool {
	l.tx.Lock()
	defer l.tx.Unlock()
	return l.err != nil || len(l.backlog.items) == 0
}

// CheckSize fails for a message that no link of this library could send.
func (m *Message) CheckSize() error { return checkRecordSize(m.recordBytes(), maxRecordBytes) }
