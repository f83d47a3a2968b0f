package main

import (
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// state says where a source's elements are, and so what the API allows.
type state int

const (
	own         state = iota // in ordinary memory
	input                    // in the call, and ours to change
	passedInput              // in the call, and sent on by reference
	output                   // in another model's response
	kept                     // in a Kept
)

// source is the memory behind a register and its views. A write that the API
// does not allow in place moves the source to ordinary memory, so that to a
// program every register behaves as a NumPy array does.
type source struct {
	state    state
	values   []uint32         // if own
	call     stub.Call        // if an input
	response backend.Response // if an output
	name     string           // in the call or response
	kept     *stub.Kept       // from when it is kept
}

// register is a range of a source.
type register struct {
	*source
	start, length int
}

func whole(s *source) register { return register{s, 0, len(s.read())} }

func (s *source) tensor() tensor.Tensor {
	switch s.state {
	case input, passedInput:
		return must(s.call.Input(s.name))
	case output:
		return must(s.response.Output(s.name))
	case kept:
		return s.kept.Tensor()
	default:
		return vector("", s.values)
	}
}

func (s *source) read() []uint32 { return must(tensor.View[uint32](s.tensor())) }

func (s *source) writable() []uint32 {
	if s.state == input {
		return must(stub.MutableInput[uint32](s.call, s.name))
	}
	inPlace := s.state == own || (s.state == output && !s.tensor().ReadOnly)
	if !inPlace {
		s.values = slices.Clone(s.read())
		s.state = own
	}
	return s.read()
}

// keep makes a received source a Kept. With take, an input also leaves its call.
func (s *source) keep(take bool) {
	switch {
	case s.state == own || s.state == kept:
		return
	case s.state == output:
		s.kept = must(s.response.Keep(s.name))
	case take:
		s.kept = must(s.call.Take(s.name))
	default:
		s.kept = must(s.call.Keep(s.name))
	}
	s.state = kept
}

func (s *source) release() {
	if s.kept != nil {
		s.kept.Release()
	}
}

func (r register) elements() []uint32 { return r.read()[r.start:][:r.length] }

// canShare reports whether r is all of a received tensor of the given rank.
func (r register) canShare(rank int) bool {
	return r.state != own && r.length == len(r.read()) && len(r.tensor().Shape) == rank
}

func vector(name string, values []uint32) tensor.Tensor {
	return tensor.FromSlice(name, values, int64(len(values)))
}

// swapped returns a copy in the byte order that is not this host's.
func swapped(t tensor.Tensor) tensor.Tensor {
	return t.Clone().ConvertOrder(tensor.LittleEndian + tensor.BigEndian - tensor.NativeOrder)
}
