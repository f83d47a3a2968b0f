package stub

// callQueue is a list of calls that have not started, in order of arrival. A call may leave from any place.
type callQueue struct {
	head, tail *call
	length     int
}

func (q *callQueue) push(c *call) {
	c.previous, c.queue = q.tail, q
	if q.tail == nil {
		q.head = c
	} else {
		q.tail.next = c
	}
	q.tail = c
	q.length++
}

func (q *callQueue) pushFront(c *call) {
	c.next, c.queue = q.head, q
	if q.head == nil {
		q.tail = c
	} else {
		q.head.previous = c
	}
	q.head = c
	q.length++
}

func (q *callQueue) remove(c *call) {
	if c.previous == nil {
		q.head = c.next
	} else {
		c.previous.next = c.next
	}
	if c.next == nil {
		q.tail = c.previous
	} else {
		c.next.previous = c.previous
	}
	c.previous, c.next, c.queue = nil, nil, nil
	q.length--
}
