package backend

import (
	"cmp"
	"container/list"
	"slices"
)

// line is the calls of a handle that no instance can start yet, in the order in which they are to go:
// by priority level, then those that have not timed out before those that have, then by age.
type line struct {
	levels []*level // that have calls, the most urgent first
	count  int
}

type level struct {
	number         uint64
	fresh, delayed list.List
}

func (l *level) count() int { return l.fresh.Len() + l.delayed.Len() }

func (l *level) listOf(c *call) *list.List {
	if c.ticket.delayed {
		return &l.delayed
	}
	return &l.fresh
}

func (l *line) find(number uint64) (at int, found bool) {
	return slices.BinarySearchFunc(l.levels, number, func(l *level, number uint64) int { return cmp.Compare(l.number, number) })
}

func (l *line) add(c *call) {
	at, found := l.find(c.ticket.level)
	if !found {
		l.levels = slices.Insert(l.levels, at, &level{number: c.ticket.level})
	}
	c.place, c.element = inLine, insertByAge(l.levels[at].listOf(c), c)
	l.count++
}

// insertByAge is quick for a new call, and for one that has come back and so is among the oldest.
func insertByAge(calls *list.List, c *call) *list.Element {
	if last := calls.Back(); last == nil || last.Value.(*call).order < c.order {
		return calls.PushBack(c)
	}
	later := calls.Front()
	for later.Value.(*call).order < c.order {
		later = later.Next()
	}
	return calls.InsertBefore(c, later)
}

func (l *line) remove(c *call) {
	at, _ := l.find(c.ticket.level)
	l.levels[at].listOf(c).Remove(c.element)
	if l.levels[at].count() == 0 {
		l.levels = slices.Delete(l.levels, at, at+1)
	}
	c.place, c.element = nowhere, nil
	l.count--
}

// countAt returns the number of calls at a level.
func (l *line) countAt(number uint64) int {
	if at, found := l.find(number); found {
		return l.levels[at].count()
	}
	return 0
}

// first returns nil if the line is empty.
func (l *line) first() *call {
	for c := range l.all {
		return c
	}
	return nil
}

// all yields the calls in order. The loop's body may remove its own call, and no other.
func (l *line) all(yield func(*call) bool) {
	for at := 0; at < len(l.levels); {
		current := l.levels[at]
		if !eachCall(&current.fresh, yield) || !eachCall(&current.delayed, yield) {
			return
		}
		if current.count() > 0 {
			at++
		}
	}
}

func eachCall(calls *list.List, yield func(*call) bool) (finished bool) {
	for element := calls.Front(); element != nil; {
		next := element.Next()
		if !yield(element.Value.(*call)) {
			return false
		}
		element = next
	}
	return true
}
