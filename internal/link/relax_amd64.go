package link

// relax leaves the core to its other hardware thread for a moment. That thread
// is often the peer, which a tight loop would slow by a third.
func relax()
