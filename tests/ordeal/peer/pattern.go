package main

import (
	"iter"
	"log"
	"sync"
)

const (
	markWords   = 2 << 30 / 8
	marginWords = 1024
	mostHeld    = 64
)

// pattern is a tensor whose word i is first + i*step.
type pattern struct {
	first, step uint64
	words       int
	sparse      bool
}

// answer returns the y of response k to this x.
func (p pattern) answer(k int) pattern {
	return pattern{^p.first + uint64(k), -p.step, p.words, p.sparse}
}

// spans yields the bounds of the words that count.
func (p pattern) spans() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		if !p.sparse {
			yield(0, p.words)
			return
		}
		for mark := 0; mark < p.words+markWords; mark += markWords {
			if at := min(mark, p.words); !yield(max(at-marginWords, 0), min(at+marginWords, p.words)) {
				return
			}
		}
	}
}

// fill writes the tensor, with a pause half way if asked.
func (p pattern) fill(data []uint64, pause bool) {
	if pause {
		pattern{p.first, p.step, p.words / 2, p.sparse}.fill(data, false)
		pauseIf(true)
	}
	for low, high := range p.spans() {
		for i := low; i < high; i++ {
			data[i] = p.first + uint64(i)*p.step
		}
	}
}

func (p pattern) check(name string, data []uint64) {
	if len(data) != p.words {
		log.Fatalf("%s has %d words, not %d", name, len(data), p.words)
	}
	for low, high := range p.spans() {
		for i := low; i < high; i++ {
			if want := p.first + uint64(i)*p.step; data[i] != want {
				log.Fatalf("word %d of %d in %s is %#x, not %#x", i, p.words, name, data[i], want)
			}
		}
	}
}

var (
	holding sync.Mutex
	held    []func() // each checks a tensor again, and releases it
)

func hold(checkAndRelease func()) {
	holding.Lock()
	held = append(held, checkAndRelease)
	holding.Unlock()
	release(mostHeld)
}

func release(leave int) {
	holding.Lock()
	defer holding.Unlock()
	for ; len(held) > leave; held = held[1:] {
		held[0]()
		held[0] = nil
	}
}
