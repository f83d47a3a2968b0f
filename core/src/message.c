#include "message.h"

#include "extensions.h"
#include "tensor.h"
#include "wire.h"

enum {
	INLINE_BYTES = 512,             // up to which a payload rides in its record, which is quicker than a lease
	INLINE_TOTAL_BYTES = 16 << 10,  // of one message's payloads
	COPIED_INPUT_BYTES = 256 << 10, // below which a copy is quicker than a mapping and its faults
	CHUNK_BYTES = 2048,
	KEPT_ENTRIES = 16, // by a message that waits to be used again
};

enum { MAX_SPARES = TDI_REUSES_MEMORY ? 64 : 0 };

struct tdi_chunk {
	tdi_chunk *earlier;
	size_t used, size;
	uint8_t bytes[];
};

static tdi_list spares = TDI_EMPTY_LIST(spares);
static int spare_count;

td_message *tdi_message_new(const tdi_message_class *class, void *owner) {
	td_message *message;
	if (spare_count > 0) {
		message = TDI_OWNER(spares.previous, td_message, node);
		tdi_list_remove(&message->node);
		spare_count--;
	} else {
		message = tdi_alloc(sizeof *message);
		*message = (td_message){0};
	}
	message->class = class;
	message->owner = owner;
	return message;
}

void tdi_message_drop_data(td_message *message) {
	for (size_t i = 0; i < message->count; i++) {
		tdi_entry *entry = &message->entries[i];
		if (entry->tensor.view != NULL) {
			tdi_view_free(entry->tensor.view);
			entry->tensor.view = NULL;
			entry->tensor.data = NULL;
		}
		if (entry->buffer != NULL) {
			tdi_buffer_end_loan(entry->buffer);
			entry->buffer = NULL;
		}
		if (entry->own_memory != NULL) {
			free(entry->own_memory);
			entry->own_memory = NULL;
		}
	}
}

static bool is_modest(const td_message *message) {
	const tdi_chunk *chunk = message->scratch;
	return message->capacity <= KEPT_ENTRIES && message->extensions.capacity <= CHUNK_BYTES &&
	       (chunk == NULL || (chunk->earlier == NULL && chunk->size == CHUNK_BYTES));
}

static void keep_as_spare(td_message *message) {
	if (message->scratch != NULL) {
		message->scratch->used = 0;
	}
	message->count = 0;
	message->extensions.size = 0;
	message->inline_bytes = 0;
	message->job = 0;
	message->mapped = false;
	message->made = (tdi_set){0};
	message->flags = 0;
	message->code = TD_OK;
	tdi_list_append(&spares, &message->node);
	spare_count++;
}

void tdi_message_free(td_message *message) {
	tdi_list_remove(&message->node);
	tdi_message_drop_data(message);
	if (message->class->disown != NULL) {
		message->class->disown(message);
	}
	if (spare_count < MAX_SPARES && is_modest(message)) {
		keep_as_spare(message);
		return;
	}
	while (message->scratch != NULL) {
		tdi_chunk *chunk = message->scratch;
		message->scratch = chunk->earlier;
		free(chunk);
	}
	tdi_bytes_free(&message->extensions);
	free(message->entries);
	free(message);
}

void td_message_free(td_message *message) {
	if (message != NULL) {
		tdi_lock();
		tdi_message_free(message);
		tdi_unlock();
	}
}

void *tdi_message_scratch(td_message *message, size_t size) {
	size = tdi_round_up(size, 8);
	tdi_chunk *chunk = message->scratch;
	if (chunk == NULL || chunk->size - chunk->used < size) {
		size_t chunk_bytes = TDI_MAX(size, CHUNK_BYTES);
		chunk = tdi_alloc(sizeof *chunk + chunk_bytes);
		*chunk = (tdi_chunk){.earlier = message->scratch, .size = chunk_bytes};
		message->scratch = chunk;
	}
	chunk->used += size;
	return chunk->bytes + chunk->used - size;
}

static void *scratch_copy(td_message *message, const void *source, size_t size) {
	void *copy = tdi_message_scratch(message, size);
	tdi_copy(copy, source, size);
	return copy;
}

tdi_entry *tdi_message_push(td_message *message) {
	TDI_RESERVE(message->entries, message->capacity, message->count + 1);
	tdi_entry *entry = &message->entries[message->count++];
	tdi_clear(entry, sizeof *entry);
	return entry;
}

tdi_entry *tdi_message_describe(td_message *message, const td_tensor *tensor, td_promise promise) {
	size_t shape_bytes = (size_t)tensor->rank * sizeof *tensor->shape;
	tdi_entry *entry = tdi_message_push(message);
	entry->promise = promise;
	entry->tensor = *tensor;
	entry->tensor.view = NULL;
	entry->tensor.name = scratch_copy(message, tensor->name, strlen(tensor->name) + 1);
	entry->tensor.shape = scratch_copy(message, tensor->shape, shape_bytes);
	if (tensor->strides != NULL) {
		entry->tensor.strides = scratch_copy(message, tensor->strides, shape_bytes);
	}
	return entry;
}

void tdi_message_pop(td_message *message) {
	message->count--;
	free(message->entries[message->count].own_memory);
}

static void point_at(tdi_entry *entry, void *data) {
	entry->tensor.data = data;
	entry->tensor.strides = NULL;
}

bool tdi_entry_inline(td_message *message, tdi_entry *entry, const td_tensor *source) {
	size_t size = entry->tensor.size_bytes;
	if (size > INLINE_BYTES || message->inline_bytes + size > INLINE_TOTAL_BYTES) {
		return false;
	}
	message->inline_bytes += size;
	entry->storage = TDI_IN_RECORD;
	point_at(entry, tdi_message_scratch(message, size));
	if (source != NULL) {
		tdi_tensor_gather(source, entry->tensor.data);
	} else {
		memset(entry->tensor.data, 0, size); // the old bytes may have been for another peer
	}
	return true;
}

td_status tdi_entry_own_memory(tdi_entry *entry, const td_tensor *source) {
	entry->own_memory = malloc(TDI_MAX(entry->tensor.size_bytes, 1));
	if (entry->own_memory == NULL) {
		return tdi_fail(TD_RESOURCE_EXHAUSTED, "no memory for its %zu bytes", entry->tensor.size_bytes);
	}
	if (source != NULL) {
		tdi_tensor_gather(source, entry->own_memory);
	}
	point_at(entry, entry->own_memory);
	return TD_OK;
}

bool tdi_entry_refer(tdi_entry *entry, td_view *view, td_promise promise, uint64_t job) {
	td_tensor tensor = entry->tensor;
	tensor.view = view;
	if (!tdi_view_locate(&tensor, &entry->offset) || tdi_may_change(view->buffer, promise, job)) {
		return false;
	}
	entry->storage = TDI_IN_BUFFER;
	entry->buffer = view->buffer;
	entry->shared = view->shared;
	point_at(entry, view->buffer->segment->data + entry->offset);
	tdi_buffer_begin_loan(entry->buffer);
	return true;
}

void tdi_entry_give_buffer(tdi_entry *entry, tdi_buffer *buffer) {
	entry->storage = TDI_IN_BUFFER;
	entry->buffer = buffer;
	entry->offset = buffer->block->offset;
	entry->shared = false;
	entry->fresh = true;
	point_at(entry, buffer->segment->data + entry->offset);
	tdi_buffer_begin_loan(buffer);
}

void tdi_entry_fill(tdi_entry *entry, const td_tensor *source) {
	tdi_heap_count_copy(entry->buffer->block->heap, source->size_bytes);
	bool large = source->size_bytes > TDI_SMALL_BYTES;
	if (large) {
		tdi_unlock();
	}
	tdi_tensor_gather(source, entry->tensor.data);
	if (large) {
		tdi_lock();
	}
}

td_status tdi_message_admit(const td_tensor *given, bool has_data, td_tensor *tensor) {
	if (given->name == NULL) {
		return tdi_fail(TD_INVALID_ARGUMENT, "a tensor has no name");
	}
	*tensor = *given;
	if (!has_data) {
		tensor->strides = NULL;
		tensor->view = NULL;
	}
	td_status status = tdi_tensor_complete(tensor);
	if (status == TD_OK && has_data && tensor->data == NULL && tensor->size_bytes > 0) {
		status = tdi_fail(TD_INVALID_ARGUMENT, "its data is NULL");
	}
	if (status == TD_OK && tensor->view != NULL && td_view_donated(tensor->view)) {
		status = tdi_fail(TD_INVALID_ARGUMENT, "it was donated to an earlier call, or given away in a topic's message");
	}
	return status == TD_OK ? TD_OK : tdi_blame(status, given->name);
}

size_t tdi_message_payload_bytes(const td_message *message) {
	size_t total = 0;
	for (size_t i = 0; i < message->count; i++) {
		total += message->entries[i].tensor.size_bytes;
	}
	return total;
}

size_t tdi_message_fresh_bytes(const td_message *message) {
	size_t total = 0;
	for (size_t i = 0; i < message->count; i++) {
		total += message->entries[i].fresh ? message->entries[i].tensor.size_bytes : 0;
	}
	return total;
}

void tdi_message_tighten(td_message *message) {
	for (size_t i = 0; i < message->count; i++) {
		if (message->entries[i].fresh) {
			tdi_block_tighten(message->entries[i].buffer->block);
		}
	}
}

td_status tdi_entry_make_private(tdi_entry *entry) {
	td_tensor *tensor = &entry->tensor;
	td_view *copy = NULL;
	td_status status = tdi_view_copy(tensor->data, tensor->size_bytes, &copy);
	if (status == TD_OK) {
		td_view_free(tensor->view);
		tensor->view = copy;
		tensor->data = copy->data;
		tensor->read_only = false;
	}
	return status;
}

td_status tdi_entry_accept(tdi_entry *entry) {
	td_tensor *tensor = &entry->tensor;
	td_status status = TD_OK;
	if (tdi_has_rules(tensor->datatype)) {
		status = tdi_tensor_check_contents(tensor);
	} else if (tdi_tensor_swapped(tensor)) {
		status = tensor->read_only ? tdi_entry_make_private(entry) : TD_OK;
		if (status == TD_OK) {
			tdi_tensor_swap(tensor);
		}
	}
	tensor->order = TDI_HOST_ORDER;
	return status;
}

static td_status not_for_filling(void) {
	return tdi_fail(TD_FAILED_PRECONDITION, "only a request, a reply or a draft can be filled");
}

td_status td_message_alloc(td_message *message, td_tensor *tensor, int64_t timeout_ns) {
	return message->class->alloc == NULL ? not_for_filling() : message->class->alloc(message, tensor, timeout_ns);
}

td_status td_message_add(td_message *message, const td_tensor *tensor, td_promise promise, int64_t timeout_ns) {
	return message->class->add == NULL ? not_for_filling() : message->class->add(message, tensor, promise, timeout_ns);
}

td_status td_message_set_param(td_message *message, const td_param *param) {
	return message->class->add == NULL ? not_for_filling() : tdi_extensions_add_param(&message->extensions, param);
}

bool td_message_next_param(const td_message *message, size_t *cursor, td_param *param) {
	return tdi_extensions_next_param(&message->extensions, cursor, param);
}

bool td_message_find_param(const td_message *message, const char *key, td_param *param) {
	bool found = false;
	td_param next;
	for (size_t cursor = 0; td_message_next_param(message, &cursor, &next);) {
		if (next.key.size_bytes == strlen(key) && memcmp(next.key.data, key, next.key.size_bytes) == 0) {
			*param = next;
			found = true;
		}
	}
	return found;
}

size_t td_message_count(const td_message *message) { return message->count; }

const td_tensor *td_message_tensor(const td_message *message, size_t index) {
	return index < message->count ? &message->entries[index].tensor : NULL;
}

const td_tensor *td_message_find(const td_message *message, const char *name) {
	for (size_t i = 0; i < message->count; i++) {
		if (strcmp(message->entries[i].tensor.name, name) == 0) {
			return &message->entries[i].tensor;
		}
	}
	return NULL;
}

// Gives an input that its caller can see a mapping of its own.
static td_status map_input(td_message *message, td_tensor *tensor, tdi_mapping_kind kind) {
	tdi_lock();
	td_view *mapped;
	td_status status = tdi_view_map(tensor->view, kind, message->job, &mapped);
	if (status == TD_OK) {
		tdi_view_free(tensor->view);
		tensor->view = mapped;
		tensor->data = mapped->data;
		tensor->read_only = kind == TDI_READ_ONLY;
		message->mapped = true;
	}
	tdi_unlock();
	return status;
}

// Gives a received tensor a view that its taker can keep.
static td_status prepare_to_keep(td_message *message, tdi_entry *entry, td_access access) {
	td_tensor *tensor = &entry->tensor;
	if (tensor->view == NULL) {
		return tdi_entry_make_private(entry);
	}
	if (!tensor->read_only) {
		return TD_OK;
	}
	if (message->job == 0) {
		return access == TD_WRITE ? tdi_entry_make_private(entry) : TD_OK;
	}
	size_t most_copied_bytes = tdi_is_region(tensor->view->buffer->segment) ? 0 : COPIED_INPUT_BYTES;
	if (access == TD_READ && tensor->size_bytes > most_copied_bytes) {
		return map_input(message, tensor, TDI_READ_ONLY);
	}
	return tensor->size_bytes > COPIED_INPUT_BYTES ? map_input(message, tensor, TDI_COPY_ON_WRITE)
	                                               : tdi_entry_make_private(entry);
}

td_status td_message_take(td_message *message, size_t index, td_access access, td_tensor *tensor) {
	if (message->class->add != NULL || index >= message->count || message->entries[index].tensor.data == NULL) {
		return tdi_fail(TD_FAILED_PRECONDITION, "the message has no received tensor number %zu, or no longer", index);
	}
	tdi_entry *entry = &message->entries[index];
	td_status status = prepare_to_keep(message, entry, access);
	if (status != TD_OK) {
		return tdi_blame(status, entry->tensor.name);
	}
	*tensor = entry->tensor;
	entry->tensor.view = NULL;
	entry->tensor.data = NULL;
	return TD_OK;
}
