#include "tensor.h"

#include <inttypes.h>

enum { LENGTH_BYTES = 4 }; // before each BYTES element

static const struct {
	const char *name;
	size_t size_bytes;
} datatypes[] = {
	[TD_BOOL] = {"BOOL", 1},     [TD_UINT8] = {"UINT8", 1}, [TD_UINT16] = {"UINT16", 2}, [TD_UINT32] = {"UINT32", 4},
	[TD_UINT64] = {"UINT64", 8}, [TD_INT8] = {"INT8", 1},   [TD_INT16] = {"INT16", 2},   [TD_INT32] = {"INT32", 4},
	[TD_INT64] = {"INT64", 8},   [TD_FP16] = {"FP16", 2},   [TD_FP32] = {"FP32", 4},     [TD_FP64] = {"FP64", 8},
	[TD_BYTES] = {"BYTES", 0},   [TD_BF16] = {"BF16", 2},
};

const char *td_datatype_name(td_datatype datatype) {
	return (size_t)datatype < TDI_COUNT(datatypes) ? datatypes[datatype].name : NULL;
}

size_t td_datatype_size(td_datatype datatype) {
	return (size_t)datatype < TDI_COUNT(datatypes) ? datatypes[datatype].size_bytes : 0;
}

td_status tdi_blame(td_status code, const char *name) {
	return tdi_fail(code, "tensor '%.255s': %s", name, td_last_error());
}

tdi_phrase tdi_shape_phrase(int rank, const int64_t *shape) {
	tdi_phrase phrase = {"["};
	for (int i = 0; i < rank; i++) {
		tdi_phrase_add(&phrase, "%s%" PRId64, i > 0 ? "," : "", shape[i]);
	}
	tdi_phrase_add(&phrase, "]");
	return phrase;
}

#define SHAPE_OF(tensor) tdi_shape_phrase((tensor)->rank, (tensor)->shape).text

// Counts the elements. As NumPy requires, the dimensions that are not zero must make a byte length that
// fits 63 bits, even if the tensor is empty. An element of BYTES counts as a pointer.
static td_status count_elements(const td_tensor *tensor, size_t *count) {
	if (td_datatype_name(tensor->datatype) == NULL) {
		return tdi_fail(TD_INVALID_ARGUMENT, "%d is not a datatype", (int)tensor->datatype);
	}
	if (tensor->rank < 0 || tensor->rank > TD_MAX_RANK) {
		return tdi_fail(TD_INVALID_ARGUMENT, "shape has %d dimensions, the limit is %d", tensor->rank, TD_MAX_RANK);
	}
	if (tensor->rank > 0 && tensor->shape == NULL) {
		return tdi_fail(TD_INVALID_ARGUMENT, "its rank is %d, but its shape is NULL", tensor->rank);
	}
	int64_t span = tensor->datatype == TD_BYTES ? 8 : (int64_t)td_datatype_size(tensor->datatype);
	*count = 1;
	for (int i = 0; i < tensor->rank; i++) {
		int64_t dimension = tensor->shape[i];
		if (dimension < 0) {
			return tdi_fail(TD_INVALID_ARGUMENT, "shape %s has a negative dimension", SHAPE_OF(tensor));
		}
		if (__builtin_mul_overflow(span, TDI_MAX(dimension, 1), &span)) {
			return tdi_fail(TD_INVALID_ARGUMENT, "shape %s overflows a 64-bit byte length", SHAPE_OF(tensor));
		}
		*count *= (size_t)dimension;
	}
	return TD_OK;
}

static td_status check_length(const td_tensor *tensor, size_t count) {
	if (tensor->datatype == TD_BYTES) {
		if (tensor->size_bytes / LENGTH_BYTES < count) {
			return tdi_fail(TD_INVALID_ARGUMENT, "byte length is %zu, too short for the %zu BYTES elements of shape %s",
			                tensor->size_bytes, count, SHAPE_OF(tensor));
		}
		return TD_OK;
	}
	const char *datatype = td_datatype_name(tensor->datatype);
	size_t element_bytes = td_datatype_size(tensor->datatype);
	if (element_bytes > 1 && tensor->order != TD_LITTLE_ENDIAN && tensor->order != TD_BIG_ENDIAN) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the byte order of its %s elements is not stated", datatype);
	}
	if (tensor->size_bytes != count * element_bytes) {
		return tdi_fail(TD_INVALID_ARGUMENT, "byte length is %zu, but %s %s takes %zu", tensor->size_bytes, datatype,
		                SHAPE_OF(tensor), count * element_bytes);
	}
	return TD_OK;
}

td_status tdi_tensor_check_size(const td_tensor *tensor) {
	size_t count = 0;
	td_status status = count_elements(tensor, &count);
	return status != TD_OK ? status : check_length(tensor, count);
}

static bool is_row_major(const td_tensor *tensor) {
	int64_t stride = (int64_t)td_datatype_size(tensor->datatype);
	for (int i = tensor->rank - 1; i >= 0; i--) {
		if (tensor->shape[i] != 1 && tensor->strides[i] != stride) {
			return false;
		}
		stride *= tensor->shape[i];
	}
	return true;
}

td_status tdi_tensor_complete(td_tensor *tensor) {
	size_t count = 0;
	td_status status = count_elements(tensor, &count);
	if (status != TD_OK) {
		return status;
	}
	if (tensor->order == TD_HOST_ORDER) {
		tensor->order = TDI_HOST_ORDER;
	}
	if (tensor->size_bytes == 0) {
		tensor->size_bytes = count * td_datatype_size(tensor->datatype);
	}
	if (tensor->strides != NULL && tensor->datatype == TD_BYTES) {
		return tdi_fail(TD_INVALID_ARGUMENT, "a BYTES tensor cannot have strides");
	}
	if (tensor->strides != NULL && (count == 0 || is_row_major(tensor))) {
		tensor->strides = NULL;
	}
	return check_length(tensor, count);
}

static td_status check_bools(const uint8_t *data, size_t count) {
	size_t at = 0;
	while (at + 8 <= count && (tdi_get64(data + at) & UINT64_C(0xFEFEFEFEFEFEFEFE)) == 0) {
		at += 8;
	}
	for (; at < count; at++) {
		uint8_t value = data[at];
		if (value > 1) {
			return tdi_fail(TD_INVALID_ARGUMENT, "BOOL element %zu is %d, not 0 or 1", at, value);
		}
	}
	return TD_OK;
}

static td_status check_strings(const td_tensor *tensor) {
	size_t count = 0;
	count_elements(tensor, &count);
	const uint8_t *at = tensor->data;
	size_t left = tensor->size_bytes;
	for (size_t i = 0; i < count; i++) {
		if (left < LENGTH_BYTES) {
			return tdi_fail(TD_INVALID_ARGUMENT, "BYTES data ends after %zu of the %zu elements of shape %s", i, count,
			                SHAPE_OF(tensor));
		}
		size_t length = tdi_get32(at);
		atomic_signal_fence(memory_order_seq_cst); // the peer may change it, so it must not be read twice
		left -= LENGTH_BYTES;
		if (length > left) {
			return tdi_fail(TD_INVALID_ARGUMENT, "BYTES element %zu states a length of %zu, but only %zu bytes remain",
			                i, length, left);
		}
		at += LENGTH_BYTES + length;
		left -= length;
	}
	if (left > 0) {
		return tdi_fail(TD_INVALID_ARGUMENT, "%zu bytes are left over after the %zu BYTES elements of shape %s", left,
		                count, SHAPE_OF(tensor));
	}
	return TD_OK;
}

td_status tdi_tensor_check_contents(const td_tensor *tensor) {
	if (tensor->datatype == TD_BOOL) {
		return check_bools(tensor->data, tensor->size_bytes);
	}
	return tensor->datatype == TD_BYTES ? check_strings(tensor) : TD_OK;
}

#define SWAP_ALL(bits, tensor)                                                                                         \
	for (size_t i = 0; i < (tensor)->size_bytes / (bits / 8); i++) {                                                   \
		uint##bits##_t *element = (uint##bits##_t *)(tensor)->data + i;                                                \
		*element = __builtin_bswap##bits(*element);                                                                    \
	}

void tdi_tensor_swap(const td_tensor *tensor) {
	const td_tensor own = *tensor; // which the stores cannot alias, so that the loops are vectorized
	switch (td_datatype_size(own.datatype)) {
	case 2:
		SWAP_ALL(16, &own)
		break;
	case 4:
		SWAP_ALL(32, &own)
		break;
	case 8:
		SWAP_ALL(64, &own)
		break;
	}
}

// With a constant size, each memcpy is one move.
static inline void gather_elements(uint8_t *target, const uint8_t *source, int64_t count, int64_t stride, size_t size) {
	for (int64_t i = 0; i < count; i++) {
		memcpy(target + (size_t)i * size, source + i * stride, size);
	}
}

static void gather_row(uint8_t *target, const uint8_t *source, int64_t count, int64_t stride, size_t element_bytes) {
	if (stride == (int64_t)element_bytes) {
		memcpy(target, source, (size_t)count * element_bytes);
	} else if (element_bytes == 1) {
		gather_elements(target, source, count, stride, 1);
	} else if (element_bytes == 2) {
		gather_elements(target, source, count, stride, 2);
	} else if (element_bytes == 4) {
		gather_elements(target, source, count, stride, 4);
	} else {
		gather_elements(target, source, count, stride, 8);
	}
}

// Copies one dimension and those after it, and returns the end of what it has written.
static uint8_t *gather_from(const td_tensor *tensor, int dimension, const uint8_t *source, uint8_t *target) {
	int64_t count = tensor->shape[dimension];
	int64_t stride = tensor->strides[dimension];
	if (dimension == tensor->rank - 1) {
		size_t element_bytes = td_datatype_size(tensor->datatype);
		gather_row(target, source, count, stride, element_bytes);
		return target + (size_t)count * element_bytes;
	}
	for (int64_t i = 0; i < count; i++) {
		target = gather_from(tensor, dimension + 1, source + i * stride, target);
	}
	return target;
}

void tdi_tensor_gather(const td_tensor *tensor, void *target) {
	if (tensor->strides == NULL) {
		tdi_copy(target, tensor->data, tensor->size_bytes);
	} else {
		gather_from(tensor, 0, tensor->data, target);
	}
}
