package backend

// A model that preserves ordering shows a call's responses only once every earlier call of the
// handle has ended. model.unfinished lists those calls, and model.mu guards all of this file.

// awaitsTurn reports whether an earlier call has yet to end.
func (c *call) awaitsTurn() bool { return c.turn != nil && c.turn != c.model.unfinished.Front() }

// passTurn takes a call out of the order, and lets the next calls be read.
func (c *call) passTurn() {
	unfinished := &c.model.unfinished
	unfinished.Remove(c.turn)
	c.turn = nil
	for unfinished.Len() > 0 {
		next := unfinished.Front().Value.(*call)
		next.waiter.Signal()
		if next.end == nil {
			return
		}
		unfinished.Remove(next.turn)
		next.turn = nil
	}
}
