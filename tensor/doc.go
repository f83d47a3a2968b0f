// Package tensor describes tensors as plain values: a datatype, a shape, a
// stated byte order and the bytes. It knows nothing of where the bytes live.
//
// [View] and [FromSlice] go between bytes and typed slices with no copy.
// [FromStrings] and [Strings] do the same job for BYTES tensors, whose size
// never follows from their shape. [ReadNPY] and [WriteNPY] handle NumPy files.
package tensor
