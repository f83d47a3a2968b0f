package main

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/tensorduct/tensorduct/stub"
)

const keptTensors = 10

// keeper holds the last few tensors that calls have kept.
type keeper struct {
	mu      sync.Mutex
	tensors []keptTensor
}

type keptTensor struct {
	kept  *stub.Kept
	copy  []byte
	graph int
}

// keep takes over kept, whose data must stay equal to data.
func (k *keeper) keep(kept *stub.Kept, data []byte, graph int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.tensors = append(k.tensors, keptTensor{kept, slices.Clone(data), graph})
	if len(k.tensors) > keptTensors {
		k.remove(0)
	}
}

func (k *keeper) remove(index int) {
	k.tensors[index].kept.Release()
	k.tensors = slices.Delete(k.tensors, index, index+1)
}

func (k *keeper) check() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, t := range k.tensors {
		if !bytes.Equal(t.kept.Tensor().Data, t.copy) {
			k.remove(i)
			return fmt.Errorf("a tensor kept in graph %d has changed, in a Go model", t.graph)
		}
	}
	return nil
}

// recall makes an output of a kept vector with this data, and reports whether there was one.
func (k *keeper) recall(call stub.Call, name string, data []byte) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, t := range k.tensors {
		if len(t.kept.Tensor().Shape) == 1 && bytes.Equal(t.copy, data) {
			check(call.Share(name, t.kept))
			return true
		}
	}
	return false
}
