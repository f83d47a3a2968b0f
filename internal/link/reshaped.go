package link

import "github.com/tensorduct/tensorduct/tensor"

// Reshaped returns another hold on a tensor, under a shape that has as many elements.
func Reshaped(k *Kept, shape tensor.Shape) *Kept {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.tensor
	t.Shape = shape
	return keep(t, k.place)
}
