// Datatypes, shapes and payloads. Nothing here needs the lock, and no failure names the tensor.

#ifndef TDI_TENSOR_H
#define TDI_TENSOR_H

#include "base.h"

// Formats a shape as "[2,3]".
tdi_phrase tdi_shape_phrase(int rank, const int64_t *shape);

// Checks that the datatype, the byte order, the shape and size_bytes agree. The order must be stated.
td_status tdi_tensor_check_size(const td_tensor *tensor);

// Completes a tensor that a user has described: states its order, works out its size, and checks it. It
// drops strides that are those of row-major order.
td_status tdi_tensor_complete(td_tensor *tensor);

// Reports whether tdi_tensor_check_contents has anything to read.
static inline bool tdi_has_rules(td_datatype datatype) { return datatype == TD_BOOL || datatype == TD_BYTES; }
td_status tdi_tensor_check_contents(const td_tensor *tensor);

// Reports whether the elements are in another order than this host's.
static inline bool tdi_tensor_swapped(const td_tensor *tensor) {
	return tensor->order != TDI_HOST_ORDER && td_datatype_size(tensor->datatype) > 1;
}

// Reverses the bytes of each element, in place.
void tdi_tensor_swap(const td_tensor *tensor);

// Copies the elements to target, in row-major order.
void tdi_tensor_gather(const td_tensor *tensor, void *target);

// Puts a tensor's name before td_last_error, and returns code.
td_status tdi_blame(td_status code, const char *name);

#endif
