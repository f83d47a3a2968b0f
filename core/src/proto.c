#include "proto.h"

enum wire_type { VARINT = 0, FIXED64 = 1, LENGTH_DELIMITED = 2, FIXED32 = 5 };

void tdi_proto_put_varint(tdi_bytes *out, uint64_t value) {
	for (; value >= 0x80; value >>= 7) {
		*tdi_bytes_extend(out, 1) = (uint8_t)(value | 0x80);
	}
	*tdi_bytes_extend(out, 1) = (uint8_t)value;
}

void tdi_proto_put_number(tdi_bytes *out, uint32_t field, uint64_t value) {
	tdi_proto_put_varint(out, field << 3 | VARINT);
	tdi_proto_put_varint(out, value);
}

void tdi_proto_put_bytes(tdi_bytes *out, uint32_t field, tdi_span value) {
	tdi_proto_put_varint(out, field << 3 | LENGTH_DELIMITED);
	tdi_proto_put_varint(out, value.size);
	tdi_bytes_append(out, value.data, value.size);
}

void tdi_proto_put_string(tdi_bytes *out, uint32_t field, const char *value) {
	tdi_bytes text = {0};
	tdi_bytes_append_utf8(&text, value, strlen(value));
	tdi_proto_put_message(out, field, &text);
}

void tdi_proto_put_message(tdi_bytes *out, uint32_t field, tdi_bytes *inner) {
	tdi_proto_put_bytes(out, field, tdi_span_of(inner));
	tdi_bytes_free(inner);
}

static bool take_bytes(tdi_span *in, uint64_t size, tdi_span *taken) {
	if (size > in->size) {
		return false;
	}
	*taken = (tdi_span){in->data, size};
	*in = (tdi_span){in->data + size, in->size - size};
	return true;
}

bool tdi_proto_next_varint(tdi_span *in, uint64_t *value) {
	*value = 0;
	tdi_span byte;
	for (int shift = 0; shift < 64 && take_bytes(in, 1, &byte); shift += 7) {
		*value |= (uint64_t)(byte.data[0] & 0x7F) << shift;
		if (byte.data[0] < 0x80) {
			return shift < 63 || byte.data[0] <= 1;
		}
	}
	return false;
}

bool tdi_proto_next(tdi_span *in, tdi_field *field) {
	uint64_t tag, size;
	if (!tdi_proto_next_varint(in, &tag) || tag >> 3 == 0 || tag >> 3 > INT32_MAX) {
		return false;
	}
	*field = (tdi_field){.id = (uint32_t)(tag >> 3)};
	tdi_span unused;
	switch (tag & 7) {
	case VARINT:
		return tdi_proto_next_varint(in, &field->number);
	case LENGTH_DELIMITED:
		return tdi_proto_next_varint(in, &size) && take_bytes(in, size, &field->bytes);
	case FIXED64:
		return take_bytes(in, 8, &unused);
	case FIXED32:
		return take_bytes(in, 4, &unused);
	}
	return false;
}

tdi_field tdi_proto_find(tdi_span message, uint32_t id) {
	tdi_field found = {0}, field;
	while (tdi_proto_next(&message, &field)) {
		if (field.id == id) {
			found = field;
		}
	}
	return found;
}

static size_t store_number(uint64_t *numbers, size_t capacity, size_t count, uint64_t number) {
	if (count < capacity) {
		numbers[count] = number;
	}
	return count + 1;
}

size_t tdi_proto_numbers(tdi_span message, uint32_t id, uint64_t *numbers, size_t capacity) {
	size_t count = 0;
	tdi_field field;
	while (tdi_proto_next(&message, &field)) {
		if (field.id != id) {
			continue;
		}
		if (field.bytes.data == NULL) {
			count = store_number(numbers, capacity, count, field.number);
		}
		uint64_t number;
		while (tdi_proto_next_varint(&field.bytes, &number)) {
			count = store_number(numbers, capacity, count, number);
		}
	}
	return count;
}
