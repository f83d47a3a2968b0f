package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// step has the fields of every kind of step.
type step struct {
	Op, Model                                     string
	Of, Start, Length, Times, Call, Wanted, Graph int
	At                                            *int
	Salt                                          uint32
	Seconds                                       float64
	Into                                          json.RawMessage // a register, or a list of them
	Inputs, Outputs, Others, Registers, Drop      []int
	Ways                                          []string // how to send each input or output
	Programs                                      []json.RawMessage
	Donate, Recall                                bool
}

// machine is one run of a program.
type machine struct {
	*server
	call      stub.Call
	registers map[int]register
	sources   []*source
	started   map[int]startedCall
}

type startedCall struct {
	backend.Call
	wanted int
}

func (s *server) handle(call stub.Call) error {
	check(s.keeper.check())
	m := &machine{server: s, call: call, registers: map[int]register{}, started: map[int]startedCall{}}
	defer m.release()
	for i := range len(call.Inputs()) - 1 {
		m.set(i, &source{state: input, call: call, name: inputName(i)})
	}
	steps := map[string]func(step){
		"new": m.new, "mix": m.mix, "slice": m.slice, "write": m.write, "sleep": m.sleep, "reverse": m.reverse,
		"take": m.take, "start": m.start, "finish": m.finish, "send": m.send, "keep": m.keep,
	}
	for _, step := range decode[[]step](must(stub.Input[uint8](call, "p0"))) {
		steps[step.Op](step)
	}
	return nil
}

func decode[T any](text []byte) (value T) {
	check(json.Unmarshal(text, &value))
	return value
}

func (m *machine) set(number int, s *source) {
	m.sources = append(m.sources, s)
	m.registers[number] = whole(s)
}

func (m *machine) release() {
	for _, s := range m.sources {
		s.release()
		s.response.Release()
	}
}

// forget drops registers, and lets go of each source that has none left.
func (m *machine) forget(numbers []int) {
	for _, number := range numbers {
		s := m.registers[number].source
		delete(m.registers, number)
		if !m.uses(s) {
			s.release()
			m.releaseResponse(s.response)
		}
	}
}

func (m *machine) uses(s *source) bool {
	for _, r := range m.registers {
		if r.source == s {
			return true
		}
	}
	return false
}

// releaseResponse first keeps the outputs that registers still hold.
func (m *machine) releaseResponse(response backend.Response) {
	for _, r := range m.registers {
		if r.state == output && r.response == response {
			r.keep(false)
		}
	}
	response.Release()
}

func (m *machine) new(s step) {
	values := make([]uint32, s.Length)
	for i := range values {
		values[i] = uint32(i)*2654435761 + s.Salt
	}
	m.set(decode[int](s.Into), &source{values: values})
}

func (m *machine) mix(s step) {
	var checksum uint32
	for _, other := range s.Others {
		checksum = crc32.Update(checksum, crc32.IEEETable, vector("", m.registers[other].elements()).Data)
	}
	values := slices.Repeat(m.registers[s.Of].elements(), s.Times)
	for i := range values {
		values[i] += checksum
	}
	m.set(decode[int](s.Into), &source{values: values})
}

func (m *machine) slice(s step) {
	of := m.registers[s.Of]
	start := s.Start % of.length
	m.registers[decode[int](s.Into)] = register{of.source, of.start + start, min(s.Length, of.length-start)}
}

func (m *machine) write(s step) {
	r := m.registers[s.Of]
	values := r.writable()[r.start:][:r.length]
	if s.At != nil {
		values = values[*s.At%len(values):][:1]
	}
	for i := range values {
		values[i] = values[i]*3 + s.Salt
	}
}

func (m *machine) sleep(s step) { time.Sleep(time.Duration(s.Seconds * float64(time.Second))) }

func (m *machine) reverse(step) { slices.Reverse(m.call.Inputs()) }

// take comes before any step that makes a register.
func (m *machine) take(step) {
	taken := map[string]*stub.Kept{}
	for _, t := range m.call.Inputs() {
		taken[t.Name] = must(m.call.Take(t.Name))
	}
	for _, s := range m.sources {
		if taken[s.name] == nil {
			panic(fmt.Errorf("a range over the inputs missed %s", s.name))
		}
		s.state, s.kept = kept, taken[s.name]
	}
	taken["p0"].Release()
}

func (m *machine) start(s step) {
	ctx := m.call.Context()
	request := m.open(ctx, s.Model).NewRequest()
	defer request.Release()
	var batch tensor.Shape
	if strings.HasPrefix(s.Model, "batch") {
		batch = tensor.Shape{1}
	}
	shape := func(length int) []int64 { return append(slices.Clone(batch), int64(length)) }
	for i, number := range s.Inputs {
		r, name := m.registers[number], inputName(i)
		t := tensor.FromSlice(name, r.elements(), shape(r.length)...)
		switch {
		case s.Ways[i] == "share" && r.canShare(len(t.Shape)):
			r.keep(s.Donate)
			check(request.Share(ctx, name, r.kept))
		case s.Ways[i] == "alloc":
			copy(must(backend.Alloc[uint32](ctx, request, name, t.Shape...)), r.elements())
		case s.Ways[i] == "swapped":
			check(request.Copy(ctx, swapped(t)))
		default:
			check(request.Copy(ctx, t))
		}
	}
	for i, program := range s.Programs {
		check(request.Copy(ctx, tensor.FromSlice(fmt.Sprint("p", i), []uint8(program), shape(len(program))...)))
	}
	for i := range s.Wanted {
		request.Want(outputName(i))
	}
	m.forget(s.Drop)
	m.started[s.Call] = startedCall{must(request.Submit(ctx)), s.Wanted}
}

func (m *machine) finish(s step) {
	call, into := m.started[s.Call], decode[[]int](s.Into)
	for {
		response, err := call.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		for i := range call.wanted {
			m.set(into[0], &source{state: output, response: response, name: outputName(i)})
			into = into[1:]
		}
	}
}

func (m *machine) send(s step) {
	for i, number := range s.Outputs {
		r, name := m.registers[number], outputName(i)
		t := vector(name, r.elements())
		switch {
		case s.Recall && m.keeper.recall(m.call, name, t.Data):
		case s.Ways[i] == "share" && r.canShare(1):
			r.keep(r.state == input && slices.Contains(s.Drop, number))
			check(m.call.Share(name, r.kept))
		case s.Ways[i] == "alloc":
			copy(must(stub.Alloc[uint32](m.call, name, t.Shape...)), r.elements())
		case s.Ways[i] == "swapped":
			check(m.call.SetOutput(name, swapped(t)))
		default:
			check(m.call.SetOutput(name, t))
			if r.state == input {
				r.state = passedInput
			}
		}
	}
	m.forget(s.Drop)
	if m.decoupled {
		check(m.call.Send())
	}
}

// keep is a program's last step, so the keeper can take over each Kept.
func (m *machine) keep(s step) {
	for _, number := range s.Registers {
		r := m.registers[number]
		if r.state != own {
			data := r.tensor().Clone().Data
			r.keep(false)
			m.keeper.keep(r.kept, data, s.Graph)
			r.state, r.kept = own, nil
		}
	}
}
