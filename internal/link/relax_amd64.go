package link

// relax leaves the core to its other hardware thread, which may be the peer, for a moment.
func relax()
