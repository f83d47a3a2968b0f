// Text for tensors and parameters, which the tests compare with the text that Go gives for the same values.

#ifndef DESCRIBE_H
#define DESCRIBE_H

#include <inttypes.h>

#include "check.h"

static inline void print_hex(FILE *out, const void *data, size_t size) {
	static const char digits[] = "0123456789abcdef";
	const uint8_t *bytes = data;
	for (size_t i = 0; i < size; i++) {
		putc_unlocked(digits[bytes[i] >> 4], out);
		putc_unlocked(digits[bytes[i] & 15], out);
	}
}

static inline void print_shape(FILE *out, int rank, const int64_t *shape) {
	fputc('[', out);
	for (int i = 0; i < rank; i++) {
		fprintf(out, "%s%" PRId64, i > 0 ? "," : "", shape[i]);
	}
	fputc(']', out);
}

static inline void print_param(FILE *out, const td_param *param) {
	print_hex(out, param->key.data, param->key.size_bytes);
	fputc('=', out);
	switch (param->type) {
	case TD_PARAM_BOOL:
		fputs(param->value.boolean ? "true" : "false", out);
		break;
	case TD_PARAM_INT:
		fprintf(out, "%" PRId64, param->value.integer);
		break;
	case TD_PARAM_UINT:
		fprintf(out, "%" PRIu64, param->value.natural);
		break;
	case TD_PARAM_FLOAT:
		fprintf(out, "f%" PRIx64, param->value.natural);
		break;
	case TD_PARAM_STRING:
		fputc('s', out);
		print_hex(out, param->value.string.data, param->value.string.size_bytes);
		break;
	}
}

// Reports whether a parameter after the cursor has the same key.
static inline bool is_replaced(const td_message *message, size_t cursor, td_text key) {
	td_param later;
	while (td_message_next_param(message, &cursor, &later)) {
		if (later.key.size_bytes == key.size_bytes && memcmp(later.key.data, key.data, key.size_bytes) == 0) {
			return true;
		}
	}
	return false;
}

#endif
