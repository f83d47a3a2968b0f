// Messages into records, and records into messages.

#include <inttypes.h>

#include "extensions.h"
#include "link.h"

// A tensor's header.
enum { INDEX = 0, DATATYPE = 2, ORDER = 3, RANK = 4, PLACE = 5, FLAGS = 6, SIZE = 8, TENSOR_HEADER_BYTES = 16 };
enum { INLINE = 0, LENT = 1, RETURNED = 2 };
enum { SHARED = 1 };
// A reference.
enum { LEASE_ID = 0, OFFSET = 8, SEGMENT_ID = 16, REFERENCE_BYTES = 24 };

size_t tdi_record_bytes(const td_message *message) {
	size_t size = TDI_HEADER_BYTES + message->extensions.size;
	for (size_t i = 0; i < message->count; i++) {
		const tdi_entry *entry = &message->entries[i];
		if (entry->storage != TDI_UNWANTED) {
			size += TENSOR_HEADER_BYTES + 8 * (size_t)entry->tensor.rank;
			size += entry->storage == TDI_IN_RECORD ? tdi_round_up(entry->tensor.size_bytes, 8) : REFERENCE_BYTES;
		}
	}
	return size;
}

static void encode_reference(tdi_link *link, tdi_entry *entry, uint8_t *header, uint8_t *reference) {
	tdi_buffer *buffer = entry->buffer;
	bool shared = entry->shared || tdi_seen_by_others(buffer, 1) || (!entry->fresh && tdi_out_of_reach(buffer));
	uint32_t segment_id = 0;
	header[FLAGS] = shared ? SHARED : 0;
	if (buffer->lender == link) {
		header[PLACE] = RETURNED;
		buffer->loans++; // for good: the lender never says when it has finished with a returned tensor
		tdi_put64(reference + LEASE_ID, buffer->lease_id);
	} else {
		header[PLACE] = LENT;
		tdi_link_announce(link, buffer->segment, &segment_id);
		tdi_put64(reference + LEASE_ID, tdi_link_grant(link, entry, shared));
	}
	tdi_put64(reference + OFFSET, entry->offset);
	tdi_put64(reference + SEGMENT_ID, segment_id);
}

// Returns the end of what it has written.
static uint8_t *encode_tensor(tdi_link *link, tdi_entry *entry, uint8_t *header) {
	const td_tensor *tensor = &entry->tensor;
	uint64_t order = tensor->order <= TD_BIG_ENDIAN ? tensor->order : 0;
	tdi_put64(header, entry->index | (uint64_t)tensor->datatype << 8 * DATATYPE | order << 8 * ORDER |
	                      (uint64_t)tensor->rank << 8 * RANK);
	tdi_put64(header + SIZE, tensor->size_bytes);
	uint8_t *at = header + TENSOR_HEADER_BYTES;
	for (int i = 0; i < tensor->rank; i++, at += 8) {
		tdi_put64(at, (uint64_t)tensor->shape[i]);
	}
	if (entry->storage == TDI_IN_BUFFER) {
		encode_reference(link, entry, header, at);
		return at + REFERENCE_BYTES;
	}
	size_t padded = tdi_round_up(tensor->size_bytes, 8);
	if (padded > tensor->size_bytes) {
		tdi_put64(at + padded - 8, 0);
	}
	tdi_copy(at, tensor->data, tensor->size_bytes);
	return at + padded;
}

void tdi_link_encode(tdi_link *link, uint8_t *record, tdi_header header, td_message *message) {
	uint8_t *at = record + TDI_HEADER_BYTES;
	for (size_t i = 0; i < message->count; i++) {
		if (message->entries[i].storage != TDI_UNWANTED) {
			at = encode_tensor(link, &message->entries[i], at);
			header.tensors++;
		}
	}
	tdi_copy(at, message->extensions.data, message->extensions.size);
	tdi_header_put(record, header);
}

// Checks that a payload is aligned, and lies from start to end.
static td_status check_range(const td_tensor *tensor, size_t offset, size_t start, size_t end) {
	bool aligned = (offset & (TDI_MAX(td_datatype_size(tensor->datatype), 1) - 1)) == 0;
	if (!aligned || offset < start || offset > end || tensor->size_bytes > end - offset) {
		return TDI_VIOLATION("tensor '%s' has %zu bytes at offset %zu, which is unaligned or outside %zu to %zu",
		                     tensor->name, tensor->size_bytes, offset, start, end);
	}
	return TD_OK;
}

static void give_view(td_tensor *tensor, tdi_buffer *buffer, size_t offset, bool shared) {
	tensor->view = tdi_view_in_place(buffer, offset, tensor->size_bytes, shared);
	tensor->data = tensor->view->data;
	tensor->read_only = shared;
}

static td_status decode_lent(tdi_link *link, const uint8_t *reference, bool shared, td_tensor *tensor) {
	size_t offset = tdi_get64(reference + OFFSET);
	tdi_segment *segment = NULL;
	td_status status = tdi_link_find_segment(link, tdi_get32(reference + SEGMENT_ID), &segment);
	if (status == TD_OK) {
		status = check_range(tensor, offset, tdi_is_region(segment) ? 0 : TDI_SEGMENT_HEADER_BYTES, segment->size);
	}
	if (status == TD_OK) {
		tdi_buffer *buffer = tdi_buffer_borrow(link, segment, tdi_get64(reference + LEASE_ID), tensor->size_bytes);
		give_view(tensor, buffer, offset, shared || !segment->writable);
	}
	return status;
}

static td_status decode_returned(tdi_link *link, const uint8_t *reference, bool shared, td_tensor *tensor) {
	size_t offset = tdi_get64(reference + OFFSET);
	tdi_lease *lease = NULL;
	td_status status = tdi_link_find_lease(link, tdi_get64(reference + LEASE_ID), &lease);
	if (status == TD_OK) {
		status = check_range(tensor, offset, lease->offset, lease->offset + lease->size);
	}
	if (status != TD_OK) {
		return status;
	}
	tdi_buffer *buffer = lease->buffer;
	if (!shared && !lease->spent) {
		lease->spent = true;
		buffer->loans--;
	}
	// Any other holder, such as an earlier response, sees the memory too.
	give_view(tensor, buffer, offset,
	          shared || lease->shared || tdi_seen_by_others(buffer, 0) || tdi_out_of_reach(buffer));
	return TD_OK;
}

// Takes one tensor from the copy of a record, whose dimensions it converts in place.
static td_status decode_tensor(tdi_link *link, const tdi_side *side, uint8_t **cursor, const uint8_t *end,
                               td_message *message) {
	uint8_t *header = *cursor;
	if (end - header < TENSOR_HEADER_BYTES || end - header < TENSOR_HEADER_BYTES + 8 * header[RANK]) {
		return TDI_VIOLATION("a record ends within a tensor header");
	}
	size_t index = tdi_get16(header + INDEX);
	if (index >= side->count) {
		return TDI_VIOLATION("tensor number %zu, of the %zu that the model declares", index, side->count);
	}
	tdi_entry *entry = tdi_message_push(message);
	td_tensor *tensor = &entry->tensor;
	entry->index = index;
	tensor->name = side->specs == NULL ? "" : side->specs[index].name;
	tensor->datatype = (td_datatype)header[DATATYPE];
	tensor->order = (td_byte_order)header[ORDER];
	tensor->rank = header[RANK];
	tensor->size_bytes = tdi_get64(header + SIZE);
	int64_t *shape = (int64_t *)(void *)(header + TENSOR_HEADER_BYTES);
	for (int i = 0; i < tensor->rank; i++) {
		shape[i] = (int64_t)tdi_get64((const uint8_t *)&shape[i]);
	}
	tensor->shape = shape;

	uint8_t *payload = (uint8_t *)(shape + tensor->rank);
	size_t left = (size_t)(end - payload);
	int place = header[PLACE];
	if (place == INLINE && tensor->size_bytes <= left) {
		tensor->data = payload;
		*cursor = payload + tdi_round_up(tensor->size_bytes, 8);
		return TD_OK;
	}
	if ((place != LENT && place != RETURNED) || left < REFERENCE_BYTES) {
		return TDI_VIOLATION("tensor '%s' has place %d and %zu bytes, with %zu left in the record", tensor->name, place,
		                     tensor->size_bytes, left);
	}
	*cursor = payload + REFERENCE_BYTES;
	bool shared = (header[FLAGS] & SHARED) != 0;
	return place == LENT ? decode_lent(link, payload, shared, tensor) : decode_returned(link, payload, shared, tensor);
}

td_status tdi_link_decode(tdi_link *link, tdi_header header, tdi_body body, const tdi_side *side, td_message *message) {
	if (header.tensors > side->count) {
		return TDI_VIOLATION("a record has %d tensors, the model declares %zu", header.tensors, side->count);
	}
	// The copy is what gets checked, and it frees the ring however long the message is kept.
	uint8_t *at = tdi_message_scratch(message, body.size);
	const uint8_t *end = at + body.size;
	memcpy(at, body.data, body.size);
	atomic_signal_fence(memory_order_seq_cst); // or the compiler could read the ring in place of the copy
	for (size_t i = 0; i < header.tensors; i++) {
		td_status status = decode_tensor(link, side, &at, end, message);
		if (status != TD_OK) {
			return status;
		}
	}
	if (at == end) {
		return TD_OK;
	}
	td_status status = tdi_extensions_check(at, (size_t)(end - at));
	if (status == TD_OK) {
		tdi_bytes_append(&message->extensions, at, (size_t)(end - at));
	}
	return status;
}
