// As much of the Protocol Buffers encoding as the control channel's messages use. It needs no lock.

#ifndef TDI_PROTO_H
#define TDI_PROTO_H

#include "base.h"

typedef struct tdi_span {
	const uint8_t *data;
	size_t size;
} tdi_span;

static inline tdi_span tdi_span_of(const tdi_bytes *bytes) { return (tdi_span){bytes->data, bytes->size}; }

void tdi_proto_put_varint(tdi_bytes *out, uint64_t value);
void tdi_proto_put_number(tdi_bytes *out, uint32_t field, uint64_t value);
void tdi_proto_put_bytes(tdi_bytes *out, uint32_t field, tdi_span value);
void tdi_proto_put_string(tdi_bytes *out, uint32_t field, const char *value);
// Frees the inner message.
void tdi_proto_put_message(tdi_bytes *out, uint32_t field, tdi_bytes *inner);

// One field of a message. It has a number or bytes, and the other is zero.
typedef struct tdi_field {
	uint32_t id;
	uint64_t number;
	tdi_span bytes; // whose data is not NULL if the field has a length
} tdi_field;

// Each of these takes an item from the start of `in`. It returns false at the end, or at bytes that are no item.
bool tdi_proto_next(tdi_span *in, tdi_field *field);
bool tdi_proto_next_varint(tdi_span *in, uint64_t *value);

// Returns the last field with an id, or zeros.
tdi_field tdi_proto_find(tdi_span message, uint32_t id);

// Stores up to `capacity` elements of a repeated number, packed or not, and returns how many there are.
size_t tdi_proto_numbers(tdi_span message, uint32_t id, uint64_t *numbers, size_t capacity);

#endif
