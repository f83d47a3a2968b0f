#include "extensions.h"

#include <inttypes.h>

#include "wire.h"

enum { DEADLINE = 1, REQUEST_ID, PARAMETER, ERROR_TEXT, TIMING, QUEUED, NAMES, WINDOW };
enum { HEADER_BYTES = 8, DEADLINE_BYTES = 8, TIMING_BYTES = 24, QUEUED_BYTES = 16, WINDOW_BYTES = 4 };
enum { MAX_USER_BYTES = 64 << 10 }; // of the parameters and the id

// A parameter's body.
enum { KEY_LENGTH_OFFSET = 4, NUMBER_OFFSET = 8, KEY_OFFSET = 16 };

typedef struct extension {
	uint32_t type;
	const uint8_t *body;
	size_t size;
} extension;

static extension take(const uint8_t *data, size_t *cursor) {
	const uint8_t *at = data + *cursor;
	extension next = {tdi_get32(at), at + HEADER_BYTES, tdi_get32(at + 4)};
	*cursor += HEADER_BYTES + tdi_round_up(next.size, 8);
	return next;
}

static bool is_known(uint32_t value_type) { return value_type >= TD_PARAM_BOOL && value_type <= TD_PARAM_STRING; }

// Reports false for a parameter of an unknown type.
static bool read_param(extension from, td_param *param) {
	if (!is_known(tdi_get32(from.body))) {
		return false;
	}
	const char *key = (const char *)from.body + KEY_OFFSET;
	size_t key_bytes = tdi_get32(from.body + KEY_LENGTH_OFFSET);
	uint64_t number = tdi_get64(from.body + NUMBER_OFFSET);
	*param = (td_param){.key = {key, key_bytes}, .type = (td_param_type)tdi_get32(from.body)};
	if (param->type == TD_PARAM_BOOL) {
		param->value.boolean = number != 0;
	} else if (param->type == TD_PARAM_STRING) {
		param->value.string = (td_text){key + key_bytes, from.size - KEY_OFFSET - key_bytes};
	} else {
		param->value.natural = number; // whose bits the other numbers share
	}
	return true;
}

static bool is_utf8(td_text text) { return tdi_is_utf8(text.data, text.size_bytes); }

static bool param_is_utf8(const td_param *param) {
	return is_utf8(param->key) && (param->type != TD_PARAM_STRING || is_utf8(param->value.string));
}

static bool is_long_enough(extension next) {
	switch (next.type) {
	case DEADLINE:
		return next.size >= DEADLINE_BYTES;
	case TIMING:
		return next.size >= TIMING_BYTES;
	case PARAMETER:
		return next.size >= KEY_OFFSET && tdi_get32(next.body + KEY_LENGTH_OFFSET) <= next.size - KEY_OFFSET;
	}
	return true;
}

static bool has_valid_text(extension next) {
	if (next.type == PARAMETER) {
		td_param param;
		return !read_param(next, &param) || param_is_utf8(&param);
	}
	return (next.type != REQUEST_ID && next.type != ERROR_TEXT) || tdi_is_utf8(next.body, next.size);
}

td_status tdi_extensions_check(const uint8_t *data, size_t size) {
	for (size_t cursor = 0; cursor < size;) {
		size_t left = size - cursor - HEADER_BYTES;
		extension next = take(data, &cursor);
		if (next.size > left) {
			return TDI_VIOLATION("extension %" PRIu32 " states %zu bytes, with %zu left in the record", next.type,
			                     next.size, left);
		}
		if (!is_long_enough(next)) {
			return TDI_VIOLATION("extension %" PRIu32 " is too short at %zu bytes", next.type, next.size);
		}
		if (!has_valid_text(next)) {
			return TDI_VIOLATION("extension %" PRIu32 " has text that is not UTF-8", next.type);
		}
	}
	return TD_OK;
}

// Adds an extension, and returns its zeroed body.
static uint8_t *extend(tdi_bytes *extensions, uint32_t type, size_t size) {
	uint8_t *at = tdi_bytes_extend(extensions, HEADER_BYTES + tdi_round_up(size, 8));
	tdi_put32(at, type);
	tdi_put32(at + 4, (uint32_t)size);
	return memset(at + HEADER_BYTES, 0, tdi_round_up(size, 8));
}

static td_status check_room(const tdi_bytes *extensions, size_t size) {
	size_t total = extensions->size + HEADER_BYTES + size;
	if (total > MAX_USER_BYTES) {
		return tdi_fail(TD_RESOURCE_EXHAUSTED, "the parameters take %zu bytes, the limit is %d; send a BYTES tensor",
		                total, MAX_USER_BYTES);
	}
	return TD_OK;
}

void tdi_extensions_add_deadline(tdi_bytes *extensions, int64_t unix_time) {
	tdi_put64(extend(extensions, DEADLINE, DEADLINE_BYTES), (uint64_t)unix_time);
}

void tdi_extensions_add_window(tdi_bytes *extensions, uint32_t responses) {
	tdi_put32(extend(extensions, WINDOW, WINDOW_BYTES), responses);
}

td_status tdi_extensions_add_id(tdi_bytes *extensions, td_text id) {
	td_status status =
		is_utf8(id) ? check_room(extensions, id.size_bytes) : tdi_fail(TD_INVALID_ARGUMENT, "the id is not UTF-8");
	if (status == TD_OK) {
		tdi_copy(extend(extensions, REQUEST_ID, id.size_bytes), id.data, id.size_bytes);
	}
	return status;
}

td_status tdi_extensions_add_param(tdi_bytes *extensions, const td_param *param) {
	if (!is_known(param->type)) {
		return tdi_fail(TD_INVALID_ARGUMENT, "%d is not a type of parameter", (int)param->type);
	}
	if (!param_is_utf8(param)) {
		return tdi_fail(TD_INVALID_ARGUMENT, "a parameter is not UTF-8; send binary data as a BYTES tensor");
	}
	td_text string = {0};
	uint64_t number = 0;
	if (param->type == TD_PARAM_BOOL) {
		number = param->value.boolean;
	} else if (param->type == TD_PARAM_STRING) {
		string = param->value.string;
	} else {
		number = param->value.natural;
	}
	size_t size = KEY_OFFSET + param->key.size_bytes + string.size_bytes;
	td_status status = check_room(extensions, size);
	if (status != TD_OK) {
		return status;
	}
	uint8_t *body = extend(extensions, PARAMETER, size);
	tdi_put32(body, param->type);
	tdi_put32(body + KEY_LENGTH_OFFSET, (uint32_t)param->key.size_bytes);
	tdi_put64(body + NUMBER_OFFSET, number);
	tdi_copy(body + KEY_OFFSET, param->key.data, param->key.size_bytes);
	tdi_copy(body + KEY_OFFSET + param->key.size_bytes, string.data, string.size_bytes);
	return TD_OK;
}

void tdi_extensions_add_error(tdi_bytes *extensions, const char *text) {
	tdi_bytes valid = {0};
	tdi_bytes_append_utf8(&valid, text, strnlen(text, TDI_MAX_ERROR_BYTES + 1));
	if (valid.size > TDI_MAX_ERROR_BYTES) {
		valid.size = tdi_utf8_prefix(valid.data, TDI_MAX_ERROR_BYTES);
		tdi_bytes_append(&valid, "...", 3);
	}
	tdi_copy(extend(extensions, ERROR_TEXT, valid.size), valid.data, valid.size);
	tdi_bytes_free(&valid);
}

void tdi_extensions_add_timing(tdi_bytes *extensions, td_timing timing) {
	uint8_t *body = extend(extensions, TIMING, TIMING_BYTES);
	tdi_put64(body, (uint64_t)timing.busy_ns);
	tdi_put32(body + 8, timing.batch_calls);
	tdi_put32(body + 12, timing.batch_rows);
	tdi_put64(body + 16, (uint64_t)timing.batch_delay_ns);
}

// Returns the last extension of a type, or one with no body.
static extension last_of(const tdi_bytes *extensions, uint32_t type) {
	extension last = {0};
	for (size_t cursor = 0; cursor < extensions->size;) {
		extension next = take(extensions->data, &cursor);
		if (next.type == type) {
			last = next;
		}
	}
	return last;
}

void tdi_extensions_set_queued(tdi_bytes *extensions, tdi_queued queued) {
	uint8_t *body = (uint8_t *)last_of(extensions, QUEUED).body;
	if (body == NULL) {
		body = extend(extensions, QUEUED, QUEUED_BYTES);
	}
	tdi_put64(body, (uint64_t)queued.waited_ns);
	tdi_put64(body + 8, (uint64_t)queued.left_ns);
}

td_status tdi_extensions_add_names(tdi_bytes *extensions, size_t size, uint8_t **body) {
	td_status status = check_room(extensions, size);
	if (status == TD_OK) {
		*body = extend(extensions, NAMES, size);
	}
	return status;
}

td_text tdi_extensions_names(const tdi_bytes *extensions) {
	extension found = last_of(extensions, NAMES);
	return (td_text){(const char *)found.body, found.size};
}

static int64_t span_at(const uint8_t *at) {
	int64_t span = (int64_t)tdi_get64(at);
	return TDI_MIN(TDI_MAX(span, 0), TD_FOREVER / 4);
}

bool tdi_extensions_queued(const tdi_bytes *extensions, tdi_queued *queued) {
	extension found = last_of(extensions, QUEUED);
	if (found.size < QUEUED_BYTES) {
		return false;
	}
	*queued = (tdi_queued){span_at(found.body), span_at(found.body + 8)};
	return true;
}

static td_text text_of(extension found) {
	return (td_text){found.body == NULL ? "" : (const char *)found.body, found.size};
}

int64_t tdi_extensions_deadline(const tdi_bytes *extensions) {
	extension found = last_of(extensions, DEADLINE);
	if (found.body == NULL) {
		return 0;
	}
	int64_t deadline = (int64_t)tdi_get64(found.body);
	return deadline == 0 ? 1 : deadline;
}

uint32_t tdi_extensions_window(const tdi_bytes *extensions) {
	extension found = last_of(extensions, WINDOW);
	uint32_t responses = found.size < WINDOW_BYTES ? 0 : tdi_get32(found.body);
	return responses == 0 || responses > TDI_MAX_WINDOW ? TDI_WINDOW : responses;
}

td_text tdi_extensions_id(const tdi_bytes *extensions) { return text_of(last_of(extensions, REQUEST_ID)); }

td_text tdi_extensions_error(const tdi_bytes *extensions) { return text_of(last_of(extensions, ERROR_TEXT)); }

td_timing tdi_extensions_timing(const tdi_bytes *extensions) {
	const uint8_t *body = last_of(extensions, TIMING).body;
	if (body == NULL) {
		return (td_timing){0};
	}
	return (td_timing){
		.busy_ns = (int64_t)tdi_get64(body),
		.batch_calls = tdi_get32(body + 8),
		.batch_rows = tdi_get32(body + 12),
		.batch_delay_ns = (int64_t)tdi_get64(body + 16),
	};
}

bool tdi_extensions_next_param(const tdi_bytes *extensions, size_t *cursor, td_param *param) {
	while (*cursor < extensions->size) {
		extension next = take(extensions->data, cursor);
		if (next.type == PARAMETER && read_param(next, param)) {
			return true;
		}
	}
	return false;
}
